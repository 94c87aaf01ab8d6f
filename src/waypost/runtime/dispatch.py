"""How a due run reaches a driver. Private: the log is the only truth, and a sweep catches what is lost."""

import asyncio
from typing import Protocol

from waypost.log import clock


class Attendant(Protocol):
    """A worker, as a dispatcher sees it."""

    concurrency: int

    def offer(self, run: str) -> None:
        """Attend to the run soon, if there is room. It may be dropped."""

    async def attend(self, run: str) -> float | None:
        """Do whatever the run needs, once there is room: drive it, take it over, or free its session.

        Returns when the run next needs a worker, in seconds since 1970, or None for never. If a live driver
        has it, that is a lease from now. Safe to call at any time, any number of times. Raises `SetupError`
        if this process lacks the run's code, and `StoreError`.
        """


class Dispatcher:
    """By itself, the in-process dispatcher: it offers runs to this process's worker, and leaves timers and
    other processes' runs to the sweep."""

    delivers = False
    """Whether it gets every due run to some worker. If so, the sweep takes only runs a lease overdue."""

    def __init__(self) -> None:
        self.attendant: Attendant | None = None

    async def open(self) -> None:
        """Connect. Called once the store is open, before anything is appended or dispatched."""

    async def close(self) -> None: ...

    async def dispatch(self, run: str, position: int, due: float) -> None:
        """The commit at `position` has left the run without a driver, needing one at `due`."""
        if self.attendant and due <= clock.now():
            self.attendant.offer(run)

    async def serve(self, attendant: Attendant) -> None:
        """Deliver runs to `attendant` until cancelled."""
        self.attendant = attendant
        try:
            await asyncio.Future()
        finally:
            self.attendant = None
