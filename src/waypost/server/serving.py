"""What `waypost serve` runs: the API and a worker in one process, until it is told to stop."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from waypost.definition.durations import parse_duration
from waypost.definition.workflow import Workflow
from waypost.engine.engine import Duration, Engine
from waypost.errors import SetupError, needs_extra
from waypost.server.access import Tokens

if TYPE_CHECKING:
    from waypost.server.replica import Replica

logger = logging.getLogger("waypost")


async def serve(
    engine: Engine,
    workflows: Iterable[Workflow],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    worker: bool = True,
    concurrency: int = 32,
    grace: Duration = 20,
) -> None:
    """Serve until SIGTERM, SIGINT or cancellation, and then drain. The caller closes the engine.

    Requests and calls in flight get `grace` to finish; a second signal ends that. Needs the main thread.
    """
    with needs_extra("server", "waypost serve"):
        from waypost.server.app import build
        from waypost.server.listener import Listener, bind, url_of
        from waypost.server.loopback import LoopbackOnly, local_user
        from waypost.server.replica import Replica

    seconds, workflows = parse_duration(grace), list(workflows)
    tokens = os.environ.get("WAYPOST_TOKENS", "").strip()
    replica = Replica(engine, workflows, Tokens(tokens).authenticate if tokens else local_user)
    app = build(replica)
    listener = Listener(app if tokens else LoopbackOnly(app), seconds)
    with bind(host, port, loopback_only=not tokens) as listening:
        await engine._archive.open()
        await replica.prepare()
        if worker:
            _warn_of_gaps(replica, workflows)
        working = [asyncio.create_task(engine.work(concurrency=concurrency, grace=seconds))] if worker else []
        tasks = [asyncio.create_task(listener.serve([listening])), *working]

        def stop() -> None:
            logger.info("Stopping at once." if replica.is_draining else "Draining.")
            listener.force_exit, listener.should_exit = replica.is_draining, True
            replica.drain()
            for task in working:
                task.cancel()

        with _on_signals(stop):
            logger.info("Serving on %s", url_of(listening))
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                if not replica.is_draining:
                    stop()
                await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()


def _warn_of_gaps(replica: "Replica", workflows: list[Workflow]) -> None:
    """Not an error: another worker may have what this one lacks."""
    for workflow in workflows:
        try:
            replica.check_outfit(workflow)
        except SetupError as error:
            logger.warning("This process cannot drive runs of %r. %s", workflow.name, error)


@contextmanager
def _on_signals(act: Callable[[], None]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    before = {
        number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(act))
        for number in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
