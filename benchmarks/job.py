"""One measurement, and the tools that it is taken with. Both environments import this."""

import base64
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from cProfile import Profile
from dataclasses import dataclass
from statistics import median

POOL = 20
"""Connections and threads for each peer. It is DBOS's default."""


@dataclass(frozen=True)
class Job:
    work: str
    """The function that measures, as `module.name`."""
    n: int
    store: str = "sqlite"
    engine: str = "waypost"
    options: tuple[str, ...] = ()
    fill: str = ""
    """Work that fills the store first: once for all rounds, in a process of its own."""
    count_fsyncs: bool = False

    # Set by the lab.
    place: str = ""
    """The store's path or URL."""
    model_url: str = ""
    postgres_pid: int = 0
    seconds: float = 0
    """Short work is repeated until this much has been timed."""


class Stopwatch:
    """Times laps. A profile, if there is one, covers those and nothing else."""

    profile: Profile | None = None

    def __init__(self) -> None:
        self._walls: list[float] = []
        self._cpus: list[float] = []

    @contextmanager
    def lap(self) -> Iterator[None]:
        if self.profile:
            self.profile.enable()
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self._cpus.append(time.process_time() - cpu)
        self._walls.append(time.perf_counter() - wall)
        if self.profile:
            self.profile.disable()

    def repeats(self, seconds: float) -> Iterator[int]:
        """Numbers for at least one lap, and for more until they add up to `seconds`."""
        while not self._walls or sum(self._walls) < seconds:
            yield len(self._walls)

    @property
    def laps(self) -> int:
        return len(self._walls)

    @property
    def wall_ms(self) -> float:
        return median(self._walls) * 1e3

    @property
    def cpu_ms(self) -> float:
        """Of all this process's threads."""
        return median(self._cpus) * 1e3


def kilobyte(number: int) -> str:
    """1,024 characters that differ by number, and that no store can compress much."""
    return base64.b64encode(random.Random(number).randbytes(768)).decode()


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"The work was not done: {found!r:.300} is not {wanted!r:.300}.")
