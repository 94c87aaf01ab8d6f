"""A store in Postgres, which any number of machines can share.

Writes that arrive together go as one statement: one round trip and one transaction.
"""

import asyncio
import json
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import asyncpg

from waypost.errors import SetupError, StoreError, WaypostError
from waypost.log.store import Listing, Query, Store
from waypost.stores import postgres_schema as schema
from waypost.stores.listeners import Listeners
from waypost.stores.postgres_pool import Pool
from waypost.stores.sql import NO_LISTING, check_version, select_listings
from waypost.stores.thread import settle

_LANES = 4
"""Batches in flight. With one, a stalled connection would hold up every run; with many, batches are tiny."""
_BATCH_WRITES = 64
_BATCH_BYTES = 2**22
"""A statement moves about this much, or one body, so that a deadline can tell a stall from a long log."""
_LAST = 2**62

_Write = tuple[list[Any], "asyncio.Future[bool]"]

_READ = f"""
    SELECT convert_to(body, 'UTF8'), id, length FROM waypost.logs, LATERAL (
        SELECT position, body, sum(octet_length(body)) OVER (ORDER BY position) - octet_length(body) AS before
        FROM waypost.commits WHERE log = id AND position >= $2 AND position < $3
    ) AS commits WHERE name = $1 AND before < {_BATCH_BYTES} ORDER BY position
"""
_CHANGED = """
    SELECT key FROM json_each($1) WHERE (
        SELECT origin = value ->> 0 AND length = (value ->> 1)::bigint FROM waypost.logs WHERE name = key
    ) IS NOT TRUE
"""


class PostgresStore(Store):
    """Keeps everything in the schema `waypost`. An operation fails after `timeout` seconds."""

    def __init__(self, dsn: str, *, timeout: float = 10) -> None:
        self.pool = Pool(dsn, timeout)
        self._opened = False
        self._pending: deque[_Write] = deque()
        self._lanes: dict[asyncio.Task[None], list[_Write]] = {}
        self._listeners = Listeners()
        self._listening: asyncio.Task[None] | None = None

    async def open(self) -> None:
        if self._opened:
            return
        async with self.pool.connection() as connection:
            if (encoding := connection.get_settings().server_encoding) not in ("UTF8", "SQL_ASCII"):
                raise SetupError(
                    f"{self.pool.name} is encoded as {encoding}. Create a database with ENCODING 'UTF8'.",
                    code="unusable_store",
                )
            if not await connection.fetchval("SELECT to_regclass('waypost.version') IS NOT NULL"):
                await connection.execute(schema.CREATE)
            version = await connection.fetchval("SELECT version FROM waypost.version")
            check_version(version, schema.VERSION, self.pool.name)
        self._opened = True
        self._start_listening()

    async def close(self) -> None:
        self._opened = False
        if listening := self._listening:
            self._listening = None
            listening.cancel()
            await asyncio.wait([listening])
        while self._lanes:
            await asyncio.wait(self._lanes)
        self.pool.close()

    async def append(
        self, log: str, origin: str, position: int, body: bytes, listing: Listing | None = None
    ) -> bool:
        written = await self._write("append", log, origin, position, body, *(listing or NO_LISTING))
        if written and listing and self.pool.behind_pooler:
            self._listeners.wake(log)
        return written

    async def put(self, name: str, body: bytes) -> None:
        await self._write("put", name, None, None, body, *NO_LISTING)

    async def delete(self, log: str, origin: str) -> None:
        await self._write("delete", log, origin, None, b"", *NO_LISTING)

    async def read(self, log: str, start: int = 0, limit: int | None = None) -> list[bytes]:
        start, end = min(start, _LAST), min(start + (_LAST if limit is None else limit), _LAST)
        rows = await self.pool.fetch(_READ, log, start, end)
        while rows and start + len(rows) < min(end, rows[0]["length"]):
            more = await self.pool.fetch(_READ, log, start + len(rows), end)
            if not more or more[0]["id"] != rows[0]["id"]:
                return []  # It was deleted meanwhile.
            rows += more
        return [row[0] for row in rows]

    async def get(self, name: str) -> bytes | None:
        rows = await self.pool.fetch(
            "SELECT convert_to(body, 'UTF8') FROM waypost.blobs WHERE name = $1", name
        )
        return rows[0][0] if rows else None

    async def names(self, kind: str) -> list[str]:
        sql = "SELECT name FROM waypost.logs WHERE name > $1 || '/' AND name < $1 || '0' ORDER BY name"
        return [name.partition("/")[2] for (name,) in await self.pool.fetch(sql, kind)]

    async def listed(self, query: Query) -> list[Listing]:
        sql, values = select_listings(query, "waypost.listings", "$")
        return [Listing._make((*row[:-1], row[-1].encode())) for row in await self.pool.fetch(sql, *values)]

    async def changed(self, logs: Mapping[str, tuple[str, int]]) -> list[str]:
        return [log for (log,) in await self.pool.fetch(_CHANGED, json.dumps(dict(logs)))]

    def listen(self, wake: Callable[[str], None]) -> Callable[[], None]:
        """Behind a pooler, only this object's appends are heard."""
        stop = self._listeners.add(wake)
        self._start_listening()
        return stop

    def _write(self, *row: object) -> "asyncio.Future[bool]":
        future = asyncio.get_running_loop().create_future()
        self._pending.append(([_text(value) for value in row], future))
        self._start_lane()
        return future

    def _start_lane(self) -> None:
        """A new task first runs on the loop's next turn, by when its batch has gathered."""
        if self._pending and len(self._lanes) < _LANES and all(self._lanes.values()):
            batch: list[_Write] = []
            lane = asyncio.create_task(self._send(batch))
            lane.add_done_callback(self._end_lane)
            self._lanes[lane] = batch

    async def _send(self, batch: list[_Write]) -> None:
        size = 0
        while self._pending and len(batch) < _BATCH_WRITES and size < _BATCH_BYTES:
            batch.append(self._pending.popleft())
            size += len(batch[-1][0][4])
        self._start_lane()
        batch.sort(key=lambda write: write[0][1].split("/"))
        async with self.pool.connection(extra_seconds=size / 2**20) as connection:
            verdicts = await connection.fetchval("SELECT waypost.write($1)", [row for row, _ in batch])
        settle([(future, verdict == "t") for (_, future), verdict in zip(batch, verdicts, strict=True)])

    def _end_lane(self, lane: "asyncio.Task[None]") -> None:
        batch = self._lanes.pop(lane)
        if (
            error := StoreError("A write to Postgres was interrupted.")
            if lane.cancelled()
            else lane.exception()
        ):
            settle([(future, error) for _, future in batch])
        self._start_lane()

    def _start_listening(self) -> None:
        if self._opened and self._listeners and (self._listening is None or self._listening.done()):
            self._listening = asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        while self._listeners and not self.pool.behind_pooler:
            with suppress(WaypostError):
                async with self.pool.dedicated() as connection:
                    await self._listen_on(connection)
            await asyncio.sleep(0.5)

    async def _listen_on(self, connection: "asyncpg.Connection[Any]") -> None:
        """Returns when nobody listens. The pings find a connection that died without a word."""
        async with asyncio.timeout(self.pool.timeout):
            await connection.add_listener(schema.CHANNEL, lambda *call: self._listeners.wake(call[-1]))
        while self._listeners:
            await asyncio.sleep(1)
            await connection.execute("SELECT", timeout=self.pool.timeout)


def _text(value: object) -> str | None:
    return None if value is None else value.decode() if isinstance(value, bytes) else str(value)
