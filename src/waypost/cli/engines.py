"""The engine that a command's settings describe, and the event loop that the command runs in."""

import asyncio
import os
import re
import signal
from argparse import Namespace
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any
from urllib.parse import unquote

from waypost.cli import inputs, printing
from waypost.cli.apps import load_app
from waypost.definition.registry import Registry
from waypost.definition.workflow import Workflow
from waypost.engine.engine import Engine
from waypost.errors import NotFound, SetupError
from waypost.stores import open_store


def command(body: Callable[[Namespace], Coroutine[Any, Any, int | None]]) -> Callable[[Namespace], int]:
    """Both Ctrl-C and SIGTERM cancel the command, so that it frees its runs."""

    async def guarded(args: Namespace) -> int:
        task = asyncio.current_task()
        assert task
        with suppress(NotImplementedError):  # Windows sends no SIGTERM.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await body(args) or 0

    @wraps(body)
    def run(args: Namespace) -> int:
        try:
            return asyncio.run(guarded(args))
        except asyncio.CancelledError:
            return 128 + signal.SIGTERM

    return run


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


def gaps(engine: Engine, workflow: Workflow) -> list[str]:
    """What this process would need to drive the workflow, and lacks."""
    outfitter, found = engine._outfitter, []
    resolved = outfitter.resolve(workflow)
    try:
        model = outfitter.model_for(resolved)
    except SetupError as error:
        found.append(error.message)
        model = "ollama:any"  # Needs no key, so that only the code is checked below.
    try:
        outfitter.kit(resolved.key, resolved.program, model)
    except SetupError as error:
        found += error.message.split("\n")
    return found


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


def _missing(url: str) -> str | None:
    """The path at which opening this store would make a new one."""
    open_store(url)  # Refuses what is neither a URL nor a path, and touches nothing.
    path = url.strip()
    if parts := re.fullmatch(r"(?i)sqlite:///(.+)|file://(?:localhost)?(?:/(?=[a-z]:/))?(.+)", path):
        path = parts[1] or unquote(parts[2])
    elif "://" in path:
        return None
    place = os.path.expanduser(path)
    return None if os.path.exists(f"{place}/waypost.json" if os.path.isdir(place) else place) else path
