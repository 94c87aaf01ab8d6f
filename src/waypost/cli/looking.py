"""The commands that read a store, and change nothing."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import TypeVar

from waypost.cli import engines, printing, wording
from waypost.cli.hints import Hints
from waypost.cli.printing import Part
from waypost.cli.wording import brief, indented, status, when, whole
from waypost.log.views import Event, View
from waypost.values import Object

V = TypeVar("V", bound=View)

_SCREENFUL = 50


def _limit(args: Namespace) -> int | None:
    return _SCREENFUL if args.limit is None and not args.json else args.limit


def _list(args: Namespace, items: Sequence[V], header: str, row: Callable[[V], Sequence[Part]]) -> None:
    if args.json:
        printing.result_json([item.to_dict() for item in items])
    elif items:
        printing.table(header.split(), [row(item) for item in items])
    else:
        printing.tell(f"No {args.command}.")
    if getattr(items, "next", None):
        printing.tell((f"These are the first {len(items):,}. Raise --limit for more.", "dim"))


@engines.command
async def runs(args: Namespace) -> None:
    async with engines.for_looking(args) as engine:
        found = await engine.runs(status=args.status, workflow=args.workflow, limit=_limit(args))
    _list(
        args,
        found,
        "RUN WORKFLOW STATUS UPDATED",
        lambda run: [run.id, brief(run.workflow, 40), status(run.status), when(run.updated_at)],
    )


@engines.command
async def requests(args: Namespace) -> None:
    async with engines.for_looking(args) as engine:
        found = await engine.requests(workflow=args.workflow, audience=args.audience, limit=_limit(args))
    _list(
        args,
        found,
        "RUN REQUEST NODE KIND AUDIENCE ABOUT",
        lambda each: [
            each.run_id,
            each.id,
            each.node,
            each.kind,
            each.audience or "-",
            _about(each.to_dict()),
        ],
    )


def _about(request: Object) -> str:
    return wording.call(request["tool"], request["value"]) if request["tool"] else brief(request["prompt"])


@engines.command
async def checkpoints(args: Namespace) -> None:
    async with engines.for_looking(args) as engine:
        found = await engine.checkpoints(args.run, parent=args.parent)
    _list(
        args,
        found,
        "STEP CHECKPOINT PARENT CREATED",
        lambda each: [str(each.step), each.id, each.parent or "-", when(each.created_at)],
    )


@engines.command
async def show(args: Namespace) -> None:
    async with engines.for_looking(args) as engine:
        run = (await engine.get(args.run)).to_dict()
    if args.json:
        printing.result_json(run)
    else:
        _print_run(run)
        Hints(args).next_steps(run)


@engines.command
async def checkpoint(args: Namespace) -> None:
    async with engines.for_looking(args) as engine:
        found = await engine.checkpoint(args.run, args.checkpoint)
    if args.json:
        printing.result_json(found.to_dict())
    elif found.state:
        _print_run(found.state)


def _print_run(run: Object) -> None:
    facts: dict[str, Part | None] = {
        "Run": run["id"],
        "Workflow": f"{brief(run['workflow'])} {brief(run['version'])}",
        "Status": status(run["status"]),
        "Error": run["error"] and wording.failure(run["error"]),
        "Input": None if run["input"] is None else brief(run["input"], 200),
        "Context": brief(run["context"], 200) if run["context"] else None,
        "Session": run["session"],
        "Usage": wording.usage(run["usage"]),
        "Started": when(run["created_at"]),
        "Updated": when(run["updated_at"]),
        "Checkpoint": run["checkpoint"],
    }
    for name, fact in [*facts.items(), *(("Warning", each["message"]) for each in run["warnings"])]:
        if fact:
            printing.result((f"{name:<12}", "bold"), fact)
    printing.result()
    rows = [
        [name, status(node["status"]), str(node["visits"]), _outputs(run["outputs"].get(name, {}))]
        for name, node in run["nodes"].items()
    ]
    printing.table(["NODE", "STATUS", "VISITS", "OUTPUTS"], rows)
    if run["output"] is not None:
        printing.result(("\nOutput\n", "bold"), indented(whole(run["output"])))


def _outputs(outputs: Object) -> str:
    return brief(", ".join(f"{key}: {brief(value)}" for key, value in outputs.items()), 50)


@engines.command
async def events(args: Namespace) -> None:
    async with (
        engines.for_looking(args) as engine,
        aclosing(engine.events(args.run, after=args.after, follow=args.follow)) as found,
    ):
        async for event in found:
            if not (printing.result_json(event.to_dict(), None) if args.json else _print_event(event)):
                return


def _print_event(event: Event) -> bool:
    about = "  ".join(filter(None, (event.node and brief(event.node), _detail(event))))
    place = f"{when(event.at)}  {event.id:<6} "
    return printing.result((place, "dim"), f"{event.type:<17}  {about}".rstrip())


def _detail(event: Event) -> str:
    data = event.data
    match event.type:
        case "run_started":
            return brief(f"{event.workflow} {event.version}")
        case "run_ended":
            return str(event.status)
        case "edge_fired":
            return f"to {brief(event.target)}"
        case "model_replied":
            return brief(event.text or f"calls {', '.join(call['name'] for call in event.tool_calls)}", 60)
        case "tool_called":
            return f"{wording.call(event.tool, event.arguments)}: {brief(event.result, 60)}"
        case "request_opened":
            return f"{event.request['id']}  {_about(event.request)}"
        case "request_answered":
            words = (event.request, event.decision, event.by and f"by {event.by}", event.comment)
            return brief(" ".join(filter(None, words)))
        case "item_started" | "item_completed":
            return f"index {event.index}"
    if data.get("error"):
        return brief(event.error["message"], 200)
    keys = ("message", "reason", "iteration", "name", "request", "value")
    return next((brief(data[key], 60) for key in keys if data.get(key) is not None), "")


@engines.command
async def sessions(args: Namespace) -> None:
    async with engines.for_looking(args) as engine:
        if args.session is None:
            _print_names(args, await engine.sessions())
            return
        session = await engine.session(args.session)
    if args.json:
        printing.result_json(session.to_dict())
        return
    live = f"; {session.live_run} is live" if session.live_run else ""
    printing.result((f"Session {session.id}", "bold"), f": {wording.count(len(session.runs), 'run')}{live}")
    for thread, messages in session.threads.items():
        printing.result((f"\nThread {thread}", "bold"))
        for message in messages:
            printing.result((f"  {message['role']:<11}", "cyan"), indented(_said(message), 13).lstrip())


def _print_names(args: Namespace, names: list[str]) -> None:
    if args.json:
        printing.result_json(names)
    elif names:
        printing.result("\n".join(names))
    else:
        printing.tell("No sessions.")


def _said(message: Object) -> str:
    if message["role"] == "tool":
        return whole(message.get("value"))
    calls = [wording.call(call["name"], call["arguments"]) for call in message.get("tool_calls", ())]
    return "\n".join(filter(None, [whole(message.get("text", "")), *calls]))
