"""What must hold through the engine on every store."""

import asyncio

import pytest

from support.relay import Relay
from support.stores import opened
from waypost import Conflict, Engine, InvalidInput, NotFound, StoreError, Workflow, when

ODD = "nul \x00 and half a pair \ud800"


def chain(calls, during_second=lambda: None):
    def step(name):
        async def function(ctx):
            calls.append((name, ctx.idempotency_key))
            if name == "b":
                during_second()
            return ctx.input + name

        return function

    builder = Workflow.builder("Chain")
    for name in "abc":
        builder = builder.function(name, step(name))
    return builder.edge("a", "b").edge("b", "c").build()


def names(calls):
    return "".join(name for name, _ in calls)


def question(name="Question"):
    return Workflow.builder(name).ask("ask", "Well?").build()


async def commits(url, run):
    async with opened(url) as store:
        return await store.read(f"runs/{run}")


@pytest.mark.parametrize("reply", ["lost", "already exists"])
async def test_a_write_that_landed_unacknowledged_is_recognised_as_ours(store_url, reply):
    class Unacknowledged(Relay):
        async def append(self, *arguments):
            await super().append(*arguments)
            if reply == "lost":
                raise StoreError("The reply was lost.")
            return False

    calls = []
    async with Engine(Unacknowledged(store_url)) as engine:
        run = await engine.run(chain(calls), ">", id="r")
        assert (run.status, run.output, names(calls)) == ("completed", ">abc", "abc")
        assert [(each.id, each.status) for each in await engine.runs()] == [("r", "completed")]
    assert len(await commits(store_url, "r")) == 4


async def test_while_every_write_fails_nothing_starts_and_the_caller_is_told(store_url):
    class Failing(Relay):
        is_down = False

        async def call(self, method, *arguments):
            if self.is_down and method in ("append", "put"):
                raise StoreError("The disk is full.")
            return await super().call(method, *arguments)

    calls, store = [], Failing(store_url)
    workflow = chain(calls, during_second=lambda: setattr(store, "is_down", True))
    async with Engine(store, lease=0.1) as engine:
        with pytest.raises(StoreError, match="The disk is full"):
            await engine.run(workflow, ">", id="r")
    assert names(calls) == "ab"

    async with Engine(store_url) as engine:
        assert (await engine.run(workflow, ">", id="r")).output == ">abc"
    assert names(calls) == "abbc"
    assert calls[1] == calls[2]


async def test_odd_values_are_kept_exactly(store_url):
    value = {ODD: [ODD, 2**200, -(2**200)]}

    def fail(ctx):
        raise ValueError(ODD)

    workflow = (
        Workflow.builder("Odd \x00")
        .function("echo", lambda ctx: [ctx.input, ctx.context])
        .ask("ask", "Well?")
        .function("fail", fail)
        .edge("echo", "ask")
        .edge("ask", "fail", when.rejected())
        .build()
    )
    async with Engine(store_url) as engine, Engine(store_url) as elsewhere:
        await engine.run(workflow, value, id="r", context=value)
        assert [request.run_id for request in await elsewhere.requests()] == ["r"]
        await engine.answer("r", decision="reject", comment=ODD)

        run = await elsewhere.get("r")
        assert run.input == run.context == value
        assert run.outputs["echo"] == {"answer": [value, value]}
        assert run.outputs["ask"] == {"comment": ODD}
        assert run.error.message == f"ValueError: {ODD}"
        (listed,) = await elsewhere.runs(workflow="Odd \x00", status="failed")
        assert (listed.workflow, listed.error) == ("Odd \x00", run.error)


async def test_ids_that_could_be_paths_are_refused(store_url):
    async with Engine(store_url) as engine:
        await engine.run(question(), id="x")
        for bad in ("../x", "x/../x", "a/b", "", ".", "x\x00", "x%", "x' OR '1'='1", "x" * 129):
            for attempt in (
                engine.run(question(), id=bad),
                engine.run(question(), session=bad),
                engine.get(bad),
                engine.cancel(bad),
                engine.delete(bad),
                engine.delete_session(bad),
            ):
                with pytest.raises(InvalidInput, match="not a valid"):
                    await attempt
        assert [(run.id, run.status) for run in await engine.runs()] == [("x", "waiting")]


async def test_ids_and_filters_are_matched_literally(store_url):
    workflows = {"a_c": "100%", "abc": "1000", "ABC": 'it\'s "so"', "abc.json": "../1_00"}
    async with Engine(store_url) as engine:
        for run, name in workflows.items():
            await engine.run(question(name), id=run)
        for run, name in workflows.items():
            assert [each.id for each in await engine.runs(workflow=name)] == [run]
            assert [each.run_id for each in await engine.requests(workflow=name)] == [run]
        for pattern in ("%", "1___", "' OR ''='"):
            assert await engine.runs(workflow=pattern) == await engine.requests(audience=pattern) == []

        for run in ("a_c", "abc"):
            assert (await engine.cancel(run)).workflow == workflows[run]
            await engine.delete(run)
        assert {each.id for each in await engine.runs()} == {"ABC", "abc.json"}
        assert (await engine.answer("ABC", value=1)).workflow == workflows["ABC"]


async def test_pruning_frees_space_and_spares_a_fork_and_a_waiting_run(store_url, space):
    workflow = (
        Workflow.builder("Letter")
        .function("greet", lambda ctx: f"Dear {ctx.input}")
        .ask("length", "How long?")
        .function("write", lambda ctx: ctx.values["greet.answer"] + "." * ctx.input)
        .edge("greet", "length")
        .edge("length", "write")
        .build()
    )
    async with Engine(store_url) as engine:
        await engine.run(workflow, "Bo", id="waiting")
        paused = await engine.run(workflow, "Al", id="ended")
        await engine.answer("ended", value=300_000)
        await engine.fork("ended", paused.checkpoint, id="fork")
        before = space(store_url)

        assert await engine.prune("1h") == []
        assert await engine.prune(0, dry_run=True) == ["ended"]
        assert space(store_url) == before
        assert await engine.prune(0) == ["ended"]
        assert space(store_url) < before - 290_000

    async with Engine(store_url) as engine:
        await engine.register(workflow)
        with pytest.raises(NotFound):
            await engine.get("ended")
        assert {run.id for run in await engine.runs()} == {"waiting", "fork"}
        assert (await engine.answer("fork", value=1)).output == "Dear Al."
        assert (await engine.answer("waiting", value=2)).output == "Dear Bo.."


@pytest.mark.parametrize("id_is_used_again", [False, True])
async def test_a_thawed_writer_stops_at_a_deleted_run(store_url, id_is_used_again):
    frozen, thawed = asyncio.Event(), asyncio.Event()

    class Freezing(Relay):
        """Freezes on the way to its second commit, whose position is free again in a run that is new."""

        async def call(self, method, *arguments):
            if method == "append" and arguments[2] == 1:
                frozen.set()
            if frozen.is_set():
                await thawed.wait()
            return await super().call(method, *arguments)

    calls = []
    async with Engine(Freezing(store_url)) as stale, Engine(store_url) as engine:
        driving = asyncio.create_task(stale.run(chain(calls), ">", id="r"))
        await frozen.wait()
        await engine.cancel("r")
        await engine.delete("r")
        if id_is_used_again:
            await engine.start(question(), id="r")
        before = await commits(store_url, "r"), await engine.runs()

        thawed.set()
        with pytest.raises(NotFound, match="was deleted"):
            await driving
        assert names(calls) == "a"
        assert (await commits(store_url, "r"), await engine.runs()) == before
        assert len(before[0]) == len(before[1]) == id_is_used_again
        if id_is_used_again:
            await engine.resume("r")
            assert (await engine.answer("r", value="new")).output == "new"


async def test_deleting_runs_and_a_session_leaves_none_of_their_data(store_url, space):
    def fail(ctx):
        raise ValueError("No.")

    big, failing = "x" * 100_000, Workflow.builder("Failing").function("fail", fail).build()
    async with Engine(store_url) as engine:
        await engine.run(question(), big, id="cancelled", session="s")
        await engine.run(chain([]), big, id="completed")
        await engine.run(failing, big, id="failed")
        for attempt in (engine.delete("cancelled"), engine.delete_session("s")):
            with pytest.raises(Conflict):
                await attempt
        await engine.cancel("cancelled")
        assert space(store_url) > 3 * len(big)

        await engine.delete_session("s")
        await engine.delete("cancelled")
        told = []
        assert (
            sorted(await engine.prune(0, on_progress=told.append)) == sorted(told) == ["completed", "failed"]
        )
        assert await engine.runs() == await engine.requests() == await engine.sessions() == []
        with pytest.raises(NotFound):
            await engine.delete("cancelled")
    assert space(store_url) < len(big)
