"""The users' side of a run: functions, tools and a model. A result depends only on the call and its input."""

import asyncio
import json
from contextvars import ContextVar
from functools import cache
from hashlib import md5

from simulation.ledger import Call
from waypost import Context, Registry
from waypost.agents.loop import AgentTalk
from waypost.agents.models import Models
from waypost.errors import TransientError

_asking = ContextVar("asking")


def digest(*parts):
    return md5(json.dumps(parts, sort_keys=True).encode(), usedforsecurity=False).hexdigest()


def number(*parts):
    return int(digest(*parts)[:8], 16)


def value(*parts):
    """Text that the ledger can find again, with a last letter for edges to test."""
    text = digest(*parts)
    return f"v-{text[:12]}-{'ab'[int(text[12], 16) % 2]}"


async def _make(journal, name, kind, given, key=None, error=None, then=None):
    """One call: it is checked, takes time, and may be where its process dies or freezes."""
    process = asyncio.get_running_loop()
    world, driver = process.world, journal.driver
    call = Call(driver.log.origin, driver.claim["claim"], journal.visit.id, name, kind, given, key)
    history = world.ledger.begun(process, call)
    seconds = world.random.random() ** 2 * 0.3
    fault = world.weather.fault(process, "call", f"{call.visit} {name}")
    if history.start["context"].get("poison"):
        world.note(process, "poison")
        fault = "crash in a call"
    if fault == "crash in a call":
        world.weather.crash(process)
    elif fault == "freeze in a call":
        world.weather.freeze(process)
    await asyncio.sleep(seconds + 1.5 * world.lease * (fault == "slow call"))
    # It fails until a failure is on record, so that a crash changes nothing.
    if error and call.visit not in history.failures:
        history.raised[call.visit] += 1
        raise error
    if then:
        given = await then()
    history.returned.add((call.claim, call.visit, name))
    return value(call.visit, name, given)


def _function(ctx, **options):
    given = [ctx.input, dict(ctx.values)]
    return _make(ctx._journal, "result", "function", given, ctx.idempotency_key, **options)


async def work(ctx):
    return await _function(ctx)


async def same(ctx):
    await _function(ctx)
    return "same-a"


async def steps(ctx):
    async def both():
        first = await ctx.step("one", _make, ctx._journal, ":step:one:1", "step", ctx.input)
        return await ctx.step("two", _make, ctx._journal, ":step:two:1", "step", first)

    return await _function(ctx, then=both)


async def flaky(ctx):
    return await _function(ctx, error=TransientError("Not now."))


async def broken(ctx):
    """Fails its run, which completes once it is resumed."""
    return await _function(ctx, error=ValueError("Mend me."))


async def shaky(ctx):
    """Fails for half of its inputs."""
    if number(ctx._journal.visit.id, ctx.input) % 2:
        raise ValueError("Not this one.")
    return await _function(ctx)


def _tool(name):
    async def tool(ctx: Context, amount: int) -> str:
        return await _make(ctx._journal, ctx._call, name, amount, ctx.idempotency_key)

    return tool


_TOOLS = {name: _tool(name) for name in ("look", "pay", "fire")}


async def _notice(request):
    await asyncio.sleep(0.05)
    asyncio.get_running_loop().world.ledger.noticed.add(request.id)


@cache
def registry(edition, has_hook):
    """Processes of two editions share the store, as in a rolling deploy."""
    app = Registry()
    for function in (work, same, steps, flaky, broken, shaky):
        app.function(function)
    for name, tool in _TOOLS.items():
        app.tool(tool, name=name)
    app.agent("registered", instructions=f"Edition {edition}", tools=["look"])
    if has_hook:
        app.on_request(_notice)
    return app


class Talk(AgentTalk):
    """Tells the model which call it is answering."""

    async def _ask(self, call):
        _asking.set((self._journal, call))
        await super()._ask(call)


class ScriptedModels(Models):
    """Stands in for the model clients, which need threads."""

    def check(self, choice): ...

    async def prepare(self, choice): ...

    def native_output(self, choice):
        return False

    async def ask(self, choice, question, on_text=None):
        journal, call = _asking.get()
        process, messages = asyncio.get_running_loop(), list(question.messages)
        process.world.ledger.asked(journal.driver.log.origin, choice.model, question.system)
        dice, turn = number(journal.visit.id, call, messages), int(call[1:])
        error = TransientError("Busy.") if dice % 13 == 0 else None
        text = await _make(journal, call, "model", messages, error=error)
        parts = [{"part_kind": "text", "content": text}]
        if question.tools and dice % 4 > turn * 2:
            parts = [
                _tool_call(question.tools, dice >> 4 * i + 4, f"{call}-{i}") for i in range(1 + dice % 3 // 2)
            ]
        return {"message": {"parts": parts}, "usage": {"input_tokens": 9, "output_tokens": 3, "cost": None}}


def _tool_call(offers, dice, call_id):
    offer = offers[dice % len(offers)]
    arguments = {"amount": dice % 100} if offer.name in _TOOLS else {offer.schema["required"][0]: "Go on?"}
    return {"part_kind": "tool-call", "tool_name": offer.name, "args": arguments, "tool_call_id": call_id}
