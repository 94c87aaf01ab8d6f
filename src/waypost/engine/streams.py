"""Events as an asynchronous sequence."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator
from typing import Any

from waypost.log.views import Event

Listener = Callable[[Event], object]


class Events(AsyncIterator[Event]):
    """Iterate over it with `async for`, or await it for a list."""

    def __init__(self, source: AsyncGenerator[Event, None]) -> None:
        self._source = source

    async def __anext__(self) -> Event:
        return await anext(self._source)

    async def aclose(self) -> None:
        await self._source.aclose()

    def __await__(self) -> Generator[Any, None, list[Event]]:
        async def gathered() -> list[Event]:
            return [event async for event in self._source]

        return gathered().__await__()


async def of_drive(drive: Callable[[Listener], Awaitable[object]]) -> AsyncGenerator[Event, None]:
    """The events of a drive. If the consumer stops early, the drive is cancelled, which frees its run."""
    queue: asyncio.Queue[Event | None] = asyncio.Queue()
    task = asyncio.ensure_future(drive(queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            yield event
        task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])
