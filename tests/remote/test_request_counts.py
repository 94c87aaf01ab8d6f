"""What an object store is asked, counted on the wire."""

import asyncio
from urllib.parse import parse_qs, urlsplit

import pytest

from waypost import Engine, Workflow, when
from waypost.fleet.sweep import Sweep

STEPS = 2000


async def test_a_step_takes_at_most_two_writes_and_resuming_a_long_run_few_requests(proxied):
    proxy, url = proxied("azure")

    async def count(ctx):
        return ctx.values.get("count.answer", 0) + 1

    workflow = (
        Workflow.builder("Long")
        .function("count", count)
        .ask("ask", "Go on?")
        .function("end", lambda ctx: ctx.values["count.answer"])
        .edge("count", "count", when.less_than("answer", STEPS))
        .edge("count", "ask", when.default())
        .edge("ask", "end")
        .settings(max_iterations=STEPS)
        .build()
    )
    async with Engine(url) as engine:
        assert (await engine.run(workflow, id="long")).nodes["count"].visits == STEPS
    writes = [target for method, target in proxy.requests if method not in ("GET", "HEAD")]
    assert STEPS <= len(writes) <= 2 * STEPS

    async with Engine(url) as engine:
        await engine.register(workflow)  # For its functions.
        await engine.answer("long", value="yes", drive=False)
        await engine.close()
        proxy.requests.clear()
        assert (await engine.resume("long")).output == STEPS
    print(len(writes), len(proxy.requests), *proxy.requests, sep="\n")
    assert 0 < len(proxy.requests) <= 50


@pytest.mark.parametrize("kind", ["azure", "s3"])
async def test_a_sweep_costs_the_same_however_many_runs_have_ended(proxied, objects, kind):
    proxy, url = proxied(kind)
    workflow = Workflow.builder("Short").function("only", lambda ctx: 1).build()

    async def sweep():
        """The requests of one sweep by a new worker, and the number of keys that its lists go through."""
        async with Engine(url) as worker:
            await worker.runs()
            proxy.requests.clear()
            due = []
            await Sweep(worker._runner, lambda lead: due.append(lead.listing.run) or True).once()
        assert due == ["queued"]
        queries = [parse_qs(urlsplit(target).query) for _, target in proxy.requests]
        prefixes = tuple(query["prefix"][0] for query in queries if "prefix" in query)
        return len(queries), sum(key.startswith(prefixes) for key in objects(url))

    async with Engine(url) as engine:
        await engine.start(workflow, id="queued")
        assert await sweep() == (2, 1)
        await asyncio.gather(*(engine.run(workflow) for _ in range(12)))
        assert len(await engine.runs(status="completed")) == 12
        assert await sweep() == (2, 1)
