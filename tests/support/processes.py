"""Jobs for other processes. Each notes its calls, with their keys, in a ledger file."""

import asyncio
import os
import signal
from itertools import count

from support.definitions import edge, file
from waypost import Conflict, Context, Engine, Registry, Workflow
from waypost.stores import open_store
from waypost.testing import ScriptedModel

NOTE = {"Function": "note"}
BUSY = file(
    {
        "first": NOTE,
        "agent": {"Agent": {"Tools": ["tool"]}},
        "each": {**NOTE, "ForEach": "input", "MaxConcurrent": 1},
        "ask": {"Ask": {"Prompt": "?"}},
        "kid": {
            "Workflow": file({"n": NOTE}, edge("n", "n"), Settings={"MaxIterations": 2}, Output="answer")
        },
    },
    *map(edge, ["first", "agent", "each", "ask"], ["agent", "each", "ask", "kid"]),
    Settings={"Conversation": {"Mode": "SharedWorkflowThread", "SessionId": "s"}},
)


def main(job, barrier, results, *arguments):
    barrier.wait()
    results.put(asyncio.run(job(*arguments)))


def app(ledger):
    registry = Registry()

    def write(name, key):
        with open(ledger, "a") as lines:
            lines.write(f"{name} {key}\n")

    @registry.function
    def note(ctx):
        write("function", ctx.idempotency_key)
        return [ctx.input]

    @registry.function
    def die_once(ctx):
        write("pass", ctx.idempotency_key)
        if len(ledger.read_text().splitlines()) == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    @registry.tool
    def tool(ctx: Context):
        write("tool", ctx.idempotency_key)

    def reply(request):
        write("model", len(request.messages))
        return ScriptedModel.call("tool") if len(request.messages) < 5 else "done"

    registry.model("model", ScriptedModel([reply]))
    return registry


async def finish(store, ledger, workflow):
    """Start the run or find it, and take it to its end."""
    async with Engine(store, registry=app(ledger), model="model", lease=0.1) as engine:
        run = await engine.run(Workflow.from_dict(workflow), [1, 2], id="r")
        if run.requests:
            run = await engine.answer("r", value="yes")
        threads = (await engine.session("s")).threads if run.session else None
        return run.status, run.outputs, run.output, threads


async def die_at_write(path, ledger, write, moment):
    store, writes = open_store(path), count()
    append = store.append

    async def fatal_append(*arguments):
        is_last = next(writes) == write
        landed = None if is_last and moment == "before" else await append(*arguments)
        if is_last:
            os.kill(os.getpid(), signal.SIGKILL)
        return landed

    store.append = fatal_append
    await finish(store, ledger, BUSY)


async def answer(store, ledger, request, value):
    async with Engine(store, registry=app(ledger)) as engine:
        try:
            await engine.answer("r", request, value=value)
        except Conflict as conflict:
            return conflict.code
    return value


async def fifty_runs(store):
    workflow = (
        Workflow.builder("W").function("a", lambda _: 1).function("b", lambda _: 2).edge("a", "b").build()
    )
    async with Engine(store) as engine:
        runs = await asyncio.gather(*(engine.run(workflow) for _ in range(50)))
    return sum(run.output == 2 for run in runs)
