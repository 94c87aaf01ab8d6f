"""The only source of wall time and of randomness, so that a simulation can stand in for both."""

import os
import time
from datetime import UTC, datetime
from functools import lru_cache


def now() -> float:
    """Seconds since 1970. It dates records and fires timers; it never orders anything."""
    return time.time()


def token() -> str:
    return os.urandom(8).hex()


@lru_cache(8)  # The records of a commit share their time.
def iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
