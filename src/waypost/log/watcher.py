"""Tells of changes to logs. However many watch, a process polls its store once."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Protocol

from waypost.errors import WaypostError
from waypost.log.store import Store
from waypost.values import Object

POLL = 0.4

Notice = tuple[int, bytes, str] | Object | None
"""A commit of this process (position, body, origin); a text delta; or None, if the store has more."""


class Watched(Protocol):
    name: str
    origin: str
    length: int


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watches: dict[str, dict[Watched, Callable[[Notice], None]]] = {}
        self._poller: asyncio.Task[None] | None = None

    def watch(self, log: Watched, notify: Callable[[Notice], None]) -> None:
        self._watches.setdefault(log.name, {})[log] = notify
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll(), context=contextvars.Context())

    def forget(self, log: Watched) -> None:
        watches = self._watches.get(log.name, {})
        watches.pop(log, None)
        if not watches:
            self._watches.pop(log.name, None)

    def count(self, name: str) -> int:
        return len(self._watches.get(name, ()))

    def tell(self, name: str, notice: Notice = None, sender: Watched | None = None) -> None:
        for log, notify in self._watches.get(name, {}).items():
            if log is not sender:
                notify(notice)

    async def _poll(self) -> None:
        stop_listening = self._store.listen(self.tell)
        try:
            while self._watches:
                await asyncio.sleep(POLL)
                behind = {name: min(logs, key=lambda log: log.length) for name, logs in self._watches.items()}
                known = {name: (log.origin, log.length) for name, log in behind.items() if log.length}
                try:
                    changed = await self._store.changed(known) if known else []
                except WaypostError:
                    continue
                for name in changed:
                    self.tell(name)
            self._poller = None
        finally:
            stop_listening()

    async def close(self) -> None:
        if poller := self._poller:
            poller.cancel()
            await asyncio.wait([poller])
