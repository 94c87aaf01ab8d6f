"""The engine that a command's settings describe, and the event loop that the command runs in."""

import asyncio
import os
import signal
from argparse import Namespace
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

from waypost.cli import inputs, printing
from waypost.cli.apps import load_app
from waypost.definition.registry import Registry
from waypost.engine.engine import Engine
from waypost.errors import NotFound
from waypost.stores import open_store


def command(body: Callable[[Namespace], Coroutine[Any, Any, int | None]]) -> Callable[[Namespace], int]:
    """Both Ctrl-C and SIGTERM cancel the command, so that it frees its runs."""

    async def guarded(args: Namespace) -> int:
        cancel_on(signal.SIGTERM)
        return await body(args) or 0

    @wraps(body)
    def run(args: Namespace) -> int:
        try:
            return asyncio.run(guarded(args))
        except asyncio.CancelledError:
            return 128 + signal.SIGTERM

    return run


def cancel_on(number: signal.Signals) -> None:
    """Each such signal cancels the current task once. With a second handler, one would count as two.

    Without this, asyncio makes a second SIGINT a KeyboardInterrupt.
    """
    task = asyncio.current_task()
    assert task
    with suppress(NotImplementedError):  # On Windows, which sends no SIGTERM, asyncio handles Ctrl-C.
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)


def for_driving(args: Namespace, app: Registry | None = None) -> Engine:
    if "run" in args:
        _require_store(args)
    return Engine(
        args.store,
        lease=inputs.seconds(args.lease, "--lease"),
        registry=app or load_app(args.app),
        model=args.model,
        session_store=args.session_store,
        mcp=args.mcp,
        dispatcher=args.dispatcher,
    )


def attended(engine: Engine) -> None:
    """With a person at hand, even a run without checkpointing can wait for an answer."""
    engine._in_memory.keeping = "attended"


def for_looking(args: Namespace) -> Engine:
    """Needs none of the user's code, and creates no store: one that is not there reads as empty."""
    if getattr(args, "run", None) is not None:
        _require_store(args)
    store, sessions = (_or_empty(url) for url in (args.store, args.session_store or args.store))
    if path := _missing(args.session_store if args.session_store and "session" in args else args.store):
        printing.tell(f"There is no store at {path} yet.")
    return Engine(store, session_store=sessions)


def _or_empty(url: str) -> str:
    return "memory://" if _missing(url) else url


def _require_store(args: Namespace) -> None:
    if path := _missing(args.store):
        raise NotFound(
            f"There is no run {args.run!r}: there is no store at {path}. "
            "Name the run's store with --store or WAYPOST_STORE."
        )


def _missing(url: str) -> Path | None:
    """The file that opening this store would create."""
    marker: Path | None = getattr(open_store(url), "marker", None)
    return None if marker is None or os.path.exists(marker) else marker
