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

Notice = tuple[int, bytes, str] | Object | None
"""A commit (position, body, origin); a text delta; or None, if the store has more."""


class Watched(Protocol):
    name: str
    origin: str
    length: int
    last: str


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watches: dict[str, dict[Watched, Callable[[Notice], None]]] = {}
        self._urgent: dict[Watched, None] = {}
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

    async def _poll(self) -> None:
        stop_listening = self._store.listen(self._changed)
        try:
            while self._watches:
                await asyncio.sleep(POLL)
                known = {log.name: (log.origin, log.length) for log in map(self._behind, self._turn())}
                with suppress(WaypostError):
                    for name in await self._store.changed(known) if known else ():
                        self._changed(name)
            self._poller = None
        finally:
            stop_listening()

    async def close(self) -> None:
        if tasks := [*filter(None, [self._poller]), *self._relays]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
