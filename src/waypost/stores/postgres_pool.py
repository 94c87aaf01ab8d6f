"""Connections to Postgres, with a deadline on everything and errors that hold no password."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from waypost.errors import InvalidInput, SetupError, StoreError, WaypostError

_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{1,5})?"
_URL = re.compile(rf"postgres(?:ql)?://(?:[^@/?#\[\]]*@)?({_HOST}(?:,{_HOST})*(?:/[^@?#]*)?)(?:\?[^@#]*)?")
_SIZE = 8
_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)

# The classes of SQLSTATE for: not supported, a refused login, no such database or schema, no right.
_LASTING = ("0A", "28", "3D", "3F", "42")
# PgBouncer gives all its errors one code.
_LASTING_AT_POOLER = re.compile("authentication failed|no such|does not exist|unsupported startup")


class Pool:
    """Opens connections on demand, and drops any that fails.

    asyncpg's own pool waits for the server to confirm a cancellation, which a stalled server never does.
    """

    def __init__(self, dsn: str, timeout: float) -> None:
        parts = _URL.fullmatch(dsn)
        if not parts or any(int(port) > 65535 for port in re.findall(r":(\d+)(?=[,/]|$)", parts[1])):
            raise InvalidInput(
                "A Postgres URL is postgresql://user:password@host:5432/database. In the user and the "
                "password, write @ as %40, / as %2F, ? as %3F, # as %23, [ as %5B and ] as %5D.",
                code="invalid_store",
            )
        self.dsn, self.timeout = dsn, timeout
        self.name = f"Postgres at {parts[1] or 'its default address'}"
        self.behind_pooler = False
        """Whether each transaction may get another session: then LISTEN and named statements do not work."""
        self._idle: list[asyncpg.Connection[Any]] = []
        self._slots = asyncio.Semaphore(_SIZE)

    @asynccontextmanager
    async def connection(self, extra_seconds: float = 0) -> AsyncIterator["asyncpg.Connection[Any]"]:
        """A connection for at most `timeout` seconds, counting the wait for it."""
        idle, connection = self._idle, None
        try:
            async with asyncio.timeout(self.timeout + extra_seconds), self._slots:
                while connection is None or connection.is_closed():
                    connection = idle.pop() if idle else await self._connect()
                yield connection
                if idle is self._idle:  # Otherwise the pool was closed meanwhile.
                    idle.append(connection)
                    connection = None
        except _FAILURES as error:
            if isinstance(error, OSError):  # After a failover the rest are as dead, and as slow to say so.
                _terminate(idle)
            raise self._explain(error) from None
        finally:
            if connection is not None:
                connection.terminate()

    @asynccontextmanager
    async def dedicated(self) -> AsyncIterator["asyncpg.Connection[Any]"]:
        """A connection outside the pool and without a deadline, as LISTEN needs."""
        connection = await self._connect()
        try:
            yield connection
        except _FAILURES as error:
            raise self._explain(error) from None
        finally:
            connection.terminate()

    async def fetch(self, sql: str, *values: object) -> list[Any]:
        async with self.connection() as connection:
            return await connection.fetch(sql, *values)

    async def _connect(self) -> "asyncpg.Connection[Any]":
        cached = 0 if self.behind_pooler else 100
        try:
            async with asyncio.timeout(self.timeout / 2):
                connection = await asyncpg.connect(
                    self.dsn, statement_cache_size=cached, max_cached_statement_lifetime=0
                )
                if not cached or await _is_direct(connection):
                    return connection
        except (*_FAILURES, ValueError) as error:
            raise self._explain(error) from None
        self.behind_pooler = True
        return await self._connect()

    def close(self) -> None:
        _terminate(self._idle)
        self._idle, self._slots = [], asyncio.Semaphore(_SIZE)

    def _explain(self, error: BaseException) -> WaypostError:
        state, text = getattr(error, "sqlstate", None) or "", str(error).partition("\n")[0].rstrip(".")
        if isinstance(error, TimeoutError):
            return StoreError(f"{self.name} did not answer in time. Check the server and the network.")
        if (
            state.startswith(_LASTING)
            or (state == "08P01" and _LASTING_AT_POOLER.search(text))
            or isinstance(error, asyncpg.ClientConfigurationError)
        ):
            return SetupError(f"{self.name} cannot be used: {text}. Check the URL.", code="unusable_store")
        if state.startswith("22"):
            return InvalidInput(f"{self.name} cannot take that value: {text[:200]}.")
        if isinstance(error, _FAILURES):
            return StoreError(f"{self.name} is unavailable: {text}. Check that it is running there.")
        # The parser's own message may quote a part of the password.
        return InvalidInput(f"The URL of {self.name} is not valid. Check its options.", code="invalid_store")


async def _is_direct(connection: "asyncpg.Connection[Any]") -> bool:
    """A pooler greets its clients with a process id of its own invention. Closes the connection if not."""
    direct = False
    try:
        status = await connection.execute(f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid()}")
        direct = status == "SELECT 1"
    finally:
        if not direct:
            connection.terminate()
    return direct


def _terminate(connections: "list[asyncpg.Connection[Any]]") -> None:
    while connections:
        connections.pop().terminate()
