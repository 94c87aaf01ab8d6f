"""Who has asked a store for wake-ups."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


class Listeners:
    """Calls each listener on its own event loop, so that one that fails cannot fail an append."""

    def __init__(self) -> None:
        self._all: dict[object, tuple[asyncio.AbstractEventLoop, Callable[[str], None]]] = {}

    def __bool__(self) -> bool:
        return bool(self._all)

    def add(self, wake: Callable[[str], None]) -> Callable[[], None]:
        def stop() -> None:
            self._all.pop(stop, None)

        self._all[stop] = asyncio.get_running_loop(), wake
        return stop

    def wake(self, log: str) -> None:
        for loop, wake in list(self._all.values()):
            with suppress(RuntimeError):  # Its loop has closed.
                (loop.call_soon if loop is asyncio.get_running_loop() else loop.call_soon_threadsafe)(
                    wake, log
                )
