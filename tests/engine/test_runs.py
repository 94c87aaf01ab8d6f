"""Starting, finding and ending runs, and what they keep."""

import asyncio
import json
from datetime import datetime, timedelta, timezone
from pathlib import Path
from uuid import UUID

import pytest
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from support.definitions import edge, file
from support.openai_server import API_KEY, OpenAIServer, Status
from support.relay import Relay
from support.world import call, until
from waypost import Conflict, InvalidInput, NotFound, Registry, SetupError, SyncEngine, Workflow

ASK = {"Ask": {"Prompt": "?"}}


def stored(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


async def test_the_same_start_gives_the_same_run_and_another_is_a_conflict(w):
    nodes = w.functions("a")
    runs = await asyncio.gather(*(w.run(nodes) for _ in range(3)))
    assert (len(w.calls), len({run.created_at for run in runs})) == (1, 1)
    for other in ({"input": "other"}, {"context": {"a": 1}}, {"session": "s"}, {"Name": "Other"}):
        with pytest.raises(Conflict, match="exists"):
            await w.run(nodes, **other)


async def test_a_live_driver_is_a_conflict_and_one_that_leaves_frees_the_run(w):
    node = w.function("f", lambda _: len(w.calls) > 1 or asyncio.Event().wait())
    driving = asyncio.create_task(w.engine(lease=2).run(Workflow.from_dict(file({"f": node})), id="r"))
    await until(lambda: w.calls)
    with pytest.raises(Conflict, match="driving"):
        await w.resume()
    with pytest.raises(Conflict, match="ended run"):
        await w.engine().delete("r")
    driving.cancel()
    await asyncio.wait([driving])
    assert ((await w.get()).status, (await w.resume()).output) == ("queued", True)


async def test_a_rival_whose_claim_is_slow_to_lose_does_not_make_a_dead_driver_look_alive(w):
    class Died(Exception):
        pass

    class Dying(Relay):
        """Dies at its first commit, once it has written the lease `beats` times."""

        beats = 0

        async def put(self, name, body):
            await super().put(name, body)
            self.beats -= "/lease" in name

        async def append(self, *commit):
            await super().append(*commit)
            await until(lambda: self.beats <= 0)
            raise Died

    workflow = Workflow.from_dict(file({"f": w.function("f", lambda _: "done")}))
    with pytest.raises(Died):
        await w.engine(store=Dying(w.store), lease=1).run(workflow, id="r")
    slow = Dying(w.store)
    slow.beats = 10
    rival = asyncio.create_task(w.engine(store=slow, lease=0.2).run(workflow, id="r"))
    assert (await w.resume()).output == "done"
    with pytest.raises(Died):
        await rival


async def test_fault_16_a_run_finishes_as_it_began(w, tmp_path):
    def save(name, prompt):
        w.app.agent("prebuilt", instructions=f"prebuilt {prompt}")
        (tmp_path / "child.json").write_text(json.dumps(file({"c": w.agent(f"child {prompt}")})))
        nodes = {
            "q": ASK,
            name: w.agent(prompt),
            "kid": {"WorkflowFile": "child.json"},
            "p": {"Agent": "prebuilt"},
        }
        (tmp_path / "w.json").write_text(
            json.dumps(file(nodes, *map(edge, ["q", name, "kid"], [name, "kid", "p"])))
        )
        w.script[f"prebuilt {prompt}"] = ["end"]
        return Workflow.load(tmp_path / "w.json")

    await w.engine().run(save("a", "old"), id="r")
    await w.engine().register(save("renamed", "new"))
    assert "a" in (await w.answer(value=1)).outputs
    assert [request.agent for request in w.model.requests] == ["old", "child old", "prebuilt old"]


async def test_fault_17_a_process_without_the_code_leaves_the_run_untouched(w):
    w.app.tool(lambda: 1, name="pay", requires_approval=True)
    run = await w.run({"a": w.agent("a", call("pay"), "ok", spec={"Tools": ["pay"]})})
    bare = w.engine(registry=Registry())
    with pytest.raises(SetupError, match="'pay' is not registered"):
        await bare.answer("r", decision="approve")
    assert await w.get() == run
    queued = await bare.answer("r", decision="approve", drive=False)
    with pytest.raises(SetupError, match="'pay' is not registered"):
        await bare.resume("r")
    assert (await w.get(), (await w.resume()).output) == (queued, "ok")


async def test_fault_20_values_have_one_json_form_live_and_resumed(w):
    zoned = datetime(2030, 1, 2, 3, 4, tzinfo=timezone(timedelta(hours=2)))
    value = {"b": b"\xff", "t": zoned, "u": UUID(int=1), "s": {2, 1}, 3: (4,)}
    form = {"b": "/w==", "t": "2030-01-02T03:04:00+02:00", "u": str(UUID(int=1)), "s": [1, 2], "3": [4]}
    w.app.tool(lambda: value, name="t")
    nodes = {"f": w.function("f", value), "live": w.function("live"), "q": ASK}
    nodes["resumed"] = w.function("resumed", InputKey="f.answer")
    nodes["a"] = w.agent("a", call("t"), "ok", spec={"Tools": ["t"]})
    await w.run(nodes, edge("f", "live"), edge("f", "q"), edge("q", "resumed"))
    await w.answer(value=1)
    assert w.inputs("live") == w.inputs("resumed") == [json.loads(w.results("a")[0])] == [form]


async def test_fault_20_a_providers_signature_goes_back_unchanged(w):
    thought = ThinkingPart("", signature="opaque+/=", provider_name="function", provider_details={"k": [1]})

    def model(messages, info):
        if len(messages) == 1:
            return ModelResponse([thought, ToolCallPart("ask_human", {"question": "?"})])
        return ModelResponse([TextPart(str(messages[1].parts[0] == thought))])

    w.model = FunctionModel(model)
    await w.run({"a": w.agent("a", spec={"Tools": ["ask_human"]})})
    assert (await w.answer(value="go")).output == "True"


@pytest.mark.parametrize(
    ("value", "cause"),
    [({"a": [float("nan")]}, "result.a[0] is nan"), (object(), "no JSON form"), ("x" * 2**24 + "x", "16 MB")],
    ids=["nan", "object", "large"],
)
async def test_a_value_without_a_json_form_fails_the_call_and_is_refused_as_input(w, value, cause):
    assert cause in (await w.run({"f": w.function("f", value)})).error.message
    with pytest.raises(InvalidInput):
        await w.run(w.functions("g"), input=value, id="r2")


async def test_fault_21_the_input_is_stored_once(w, tmp_path):
    w.store = tmp_path / "folder"
    nodes = {f"a{i}": w.agent("a", "y" * 1000) for i in range(30)}
    edges = [edge(f"a{i}", f"a{i + 1}") for i in range(29)]
    await w.run(nodes, *edges, input="x" * 10**6)
    assert (len(w.asked("a")), 10**6 < len(stored(w.store)) < 1.2 * 10**6) == (30, True)


@pytest.mark.parametrize(
    "data",
    [
        "{{context.secret}} {{input}}",
        {"t": "run_ended", "status": "failed", "from": "m0", "value": 1, "failed": {}, "pieces": [None]},
        {"input": "shadow", "context": {"secret": "shadow"}, "history": [], "$ref": "x", "expired": True},
    ],
)
async def test_fault_22_data_stays_data(w, data):
    nodes = {"f": w.function("f", lambda ctx: ctx.input), "q": ASK}
    nodes["a"] = w.agent("a", InputTemplate="{{input}}|{{f.answer}}|{{q.answer}}")
    await w.run(nodes, edge("f", "q"), edge("q", "a"), input=data, context={"secret": "hush"})
    assert (await w.answer(value=data)).status == "completed"
    assert w.inputs("a") == ["|".join([data if isinstance(data, str) else json.dumps(data)] * 3)]


@pytest.mark.parametrize("key", [None, "${OPENAI_API_KEY}", API_KEY])
async def test_fault_24_no_key_reaches_a_store_a_log_or_an_export(w, tmp_path, monkeypatch, caplog, key):
    caplog.set_level("DEBUG", "waypost")
    echo = Status(401, body={"error": {"message": f"Incorrect API key: {API_KEY}"}})
    with OpenAIServer({"b": [echo]}) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        spec = {"Model": "openai:m", **({"Endpoint": server.url, "ApiKey": key} if key else {})}
        nodes = {name: w.agent(name, spec=spec) for name in "ab"}
        workflow = Workflow.from_dict(file(nodes, edge("a", "b")))
        await w.engine().register(workflow)
        run = await w.engine().run(workflow, "in", id="r")
    assert API_KEY in str(server.requests[0].headers)
    assert run.error.node == "b"
    assert API_KEY not in f"{stored(tmp_path)} {caplog.text} {workflow.export_json()} {run}"
    if key == API_KEY:
        with pytest.raises(SetupError, match="written in the workflow file"):
            await w.resume()


async def test_listing_filters_and_pages(w):
    for i in range(5):
        await w.run({"q": {"Ask": {"Prompt": "?", "Audience": "ops"}}, "p": ASK}, id=f"w{i}")
        await w.run(w.functions("a"), id=f"c{i}", Name="Other")
    engine = w.engine()

    async def paged(method, **filters):
        page = await method(limit=3, **filters)
        found = list(page)
        while page.next:
            found += (page := await method(limit=3, cursor=page.next, **filters))
        assert found == await method(**filters)
        return found

    assert [run.id for run in await paged(engine.runs, status="waiting")] == ["w4", "w3", "w2", "w1", "w0"]
    assert {run.id[0] for run in await paged(engine.runs, workflow="Other")} == {"c"}
    assert [len(await paged(engine.requests, audience=who)) for who in (None, "ops", "x")] == [10, 5, 0]
    for bad in ({"status": "done"}, {"limit": 0}, {"cursor": "x"}):
        with pytest.raises(InvalidInput):
            await engine.runs(**bad)
    assert (await engine.reindex(), len(await engine.runs())) == (10, 10)


async def test_a_name_means_its_latest_definition(w):
    for version in ("1", "2", "1"):
        await w.engine().register(Workflow.from_dict(file({"f": w.function(f"v{version}")}, Version=version)))
    engine = w.engine()
    assert [(each.name, each.version) for each in await engine.workflows()] == [("W", "1")]
    assert (await engine.run("W")).output == "v1"
    assert (await engine.run(await engine.workflow("W", "2"))).output == "v2"
    with pytest.raises(NotFound, match="Did you mean 'W'"):
        await engine.run("w")


async def test_a_worker_takes_what_was_started_and_answered_elsewhere(w):
    workflow = Workflow.from_dict(file({"q": ASK, "nap": {"Wait": 0.5}}, edge("q", "nap")))
    worker, engine = asyncio.create_task(w.engine(lease=0.4).work()), w.engine()
    assert (await engine.start(workflow, id="r")).status == "queued"
    assert (await engine.get("r", wait=30)).status == "waiting"
    await engine.answer("r", value=1, drive=False)
    assert (await engine.events("r", follow=True))[-1].status == "completed"
    worker.cancel()
    await asyncio.wait([worker])


async def test_the_blocking_engine_works_inside_a_running_loop_as_in_a_notebook(w):
    workflow = Workflow.from_dict(file({"a": w.agent("a"), "q": ASK}, edge("a", "q")))
    with SyncEngine(w.store, model=w.model) as engine:
        assert [event.type for event in engine.stream(workflow, id="r")][-1] == "run_waiting"
        assert engine.answer("r", value=1).output == 1
        with pytest.raises(NotFound):
            engine.get("other")
