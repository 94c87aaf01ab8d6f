"""Tells of changes to logs. However many watch, a process polls its store once."""

import asyncio
import contextvars
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Protocol

from waypost.errors import WaypostError
from waypost.log import commits
from waypost.log.store import Store
from waypost.values import Object

POLL = 0.4
_COSTLY_READ, _COSTLY_AT_ONCE = 4096, 20
"""A store with a higher `read_cost` is asked about only so many logs a poll, besides those with a driver."""
_RELAYED = 64
_GATHERING = 0.02
"""Most wake-ups are echoes of our own commits, so those of so many seconds are checked in one query."""

Notice = tuple[int, bytes, str] | Object | None
"""A commit (position, body, origin); a text delta; or None, if the store has more."""


class Watched(Protocol):
    name: str
    origin: str
    length: int
    last: str
    is_appending: bool


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watches: dict[str, dict[Watched, Callable[[Notice], None]]] = {}
        self._urgent: dict[Watched, None] = {}
        self._hinted: dict[str, None] = {}
        self._stirred = asyncio.Event()
        self._poller: asyncio.Task[None] | None = None
        self._relays: set[asyncio.Task[None]] = set()

    def watch(self, log: Watched, notify: Callable[[Notice], None], urgent: bool = False) -> None:
        self._watches.setdefault(log.name, {})[log] = notify
        if urgent:
            self._urgent[log] = None
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll(), context=contextvars.Context())

    def forget(self, log: Watched) -> None:
        watches = self._watches.get(log.name, {})
        watches.pop(log, None)
        self._urgent.pop(log, None)
        if not watches:
            self._watches.pop(log.name, None)

    def count(self, name: str) -> int:
        return len(self._watches.get(name, ()))

    def tell(self, name: str, notice: Notice = None, sender: Watched | None = None) -> None:
        for log, notify in self._watches.get(name, {}).items():
            if log is not sender:
                notify(notice)

    def _behind(self, name: str) -> Watched:
        return min(self._watches[name], key=lambda log: log.length)

    def _changed(self, name: str) -> None:
        """A crowd shares one read."""
        if self.count(name) <= 2:
            self.tell(name)
        else:
            log = self._behind(name)
            self._relays.add(
                relay := asyncio.create_task(self._relay(name, log.origin, log.length, log.last))
            )
            relay.add_done_callback(self._relays.discard)

    async def _relay(self, name: str, origin: str, length: int, last: str) -> None:
        with suppress(WaypostError):
            bodies = await self._store.read(name, length - 1, _RELAYED)
            if 0 < len(bodies) < _RELAYED and commits.parse(bodies[0], name)["id"] == last:
                for position, body in enumerate(bodies[1:], length):
                    self.tell(name, (position, body, origin))
                return
        self.tell(name)

    def _turn(self) -> list[str]:
        """The logs to ask about now. Those that were asked about go to the back."""
        if self._store.read_cost <= _COSTLY_READ:
            return list(self._watches)
        urgent = dict.fromkeys(log.name for log in self._urgent)
        names = list(islice((name for name in self._watches if name not in urgent), _COSTLY_AT_ONCE))
        for name in names:
            self._watches[name] = self._watches.pop(name)
        return [*urgent, *names]

    def _hint(self, name: str) -> None:
        if name in self._watches:
            self._hinted[name] = None
            self._stirred.set()

    async def _poll(self) -> None:
        stop_listening, loop = self._store.listen(self._hint), asyncio.get_running_loop()
        due, self._stirred = loop.time() + POLL, asyncio.Event()
        try:
            while self._watches:
                names: list[str] = []
                try:
                    async with asyncio.timeout_at(due):
                        await self._stirred.wait()
                        await asyncio.sleep(_GATHERING)
                except TimeoutError:
                    names, due = self._turn(), loop.time() + POLL
                names += (name for name in self._hinted if name in self._watches)
                self._hinted.clear()
                self._stirred.clear()
                with suppress(WaypostError):
                    await self._ask(names)
            self._poller = None
        finally:
            stop_listening()

    async def _ask(self, names: list[str]) -> None:
        """A log that is being appended to finds out by itself, and would take its own commit for news."""
        logs = {name: log for name in names if not (log := self._behind(name)).is_appending}
        known = {name: (log.origin, log.length) for name, log in logs.items()}
        for name in await self._store.changed(known) if known else ():
            if not logs[name].is_appending and logs[name].length == known[name][1]:
                self._changed(name)

    async def close(self) -> None:
        if tasks := [*filter(None, [self._poller]), *self._relays]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
