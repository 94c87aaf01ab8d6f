"""The agent loop: tools, and the four output modes."""

import asyncio
from typing import Literal

import pytest
from pydantic import BaseModel

from support.definitions import edge, file
from support.world import call, codes, statuses
from waypost import Agent, Context, Workflow, when

SCORE = {"type": "object", "properties": {"Score": {"type": "number"}}, "required": ["Score"]}
WHY = {"type": "object", "properties": {"why": {"type": "string"}}, "required": ["why"]}
SCORED = {"OutputMode": "Structured", "StructuredOutputType": "App.Score, App"}


async def test_one_system_message_starts_with_the_instructions(w):
    appended = {"SystemInstructions": {"Append": "Third."}}
    run = await w.run({"a": w.agent("a", " hi \n", AdditionalInstructions="Second.", RunConfig=appended)})
    assert (w.asked("a")[0].system, run.output) == ("a\n\nSecond.\n\nThird.", "hi")
    assert run.usage.model_calls == 1 < run.usage.input_tokens


async def test_calls_of_one_turn_run_together_and_answer_in_order(w):
    barrier, keys = asyncio.Barrier(2), set()

    @w.app.tool
    async def meet(ctx: Context, n: int):
        keys.add(ctx.idempotency_key)
        await barrier.wait()
        return {"n": n, "for": ctx.context["user"]}

    node = w.agent("a", [call("meet", n="1"), call("meet", n=2)], "done", spec={"Tools": ["meet"]})
    await w.run({"a": node}, context={"user": "u"})
    assert (w.results("a"), len(keys)) == (['{"n": 1, "for": "u"}', '{"n": 2, "for": "u"}'], 2)


async def test_what_goes_wrong_in_a_tool_goes_back_to_the_model(w):
    @w.app.tool
    def divide(by: int):
        return 1 / by

    @w.app.tool(timeout=0.01)
    async def stall():
        await asyncio.Event().wait()

    calls = [call("divide", by=0), call("divide", by="x"), call("devide"), call("stall")]
    run = await w.run({"a": w.agent("a", calls, "sorry", spec={"Tools": ["divide", "stall"]})})
    causes = ["ZeroDivisionError", "Invalid arguments", "Did you mean 'divide'", "did not finish"]
    assert [cause in result for cause, result in zip(causes, w.results("a"), strict=True)] == [True] * 4
    assert run.output == "sorry"


async def test_an_agent_has_so_many_turns_and_a_resume_gives_fresh_ones(w):
    w.app.tool(lambda: None, name="t")
    node = w.agent("a", *[call("t")] * 3, "done", spec={"Tools": ["t"], "MaxAgenticIterations": 2})
    assert ((await w.run({"a": node})).error.code, len(w.asked("a"))) == ("max_turns", 2)
    assert ((await w.resume()).output, len(w.asked("a"))) == ("done", 4)


@pytest.mark.parametrize("mode", ["Native", "Tool"])
async def test_structured_output_is_repaired_and_flattened(w, mode):
    node = w.agent("a", "no JSON", {"Score": "high"}, {"Score": 3}, **SCORED, StructuredOutputMode=mode)
    run = await w.run({"a": node}, Types={"Score": SCORE})
    assert run.outputs["a"] == {"score": 3, "result": {"Score": 3}, "answer": {"Score": 3}}
    assert bool(w.asked("a")[0].tools) == (mode == "Tool")


async def test_repairs_end_after_two_and_a_resume_gives_fresh_ones(w):
    run = await w.run({"a": w.agent("a", *["bad"] * 4, {"Score": 1}, **SCORED)}, Types={"Score": SCORE})
    assert (run.error.code, len(w.asked("a"))) == ("invalid_output", 3)
    assert ((await w.resume()).output, len(w.asked("a"))) == ({"Score": 1}, 5)


async def test_an_unknown_type_asks_for_the_fields_that_edges_test(w):
    nodes = {"a": w.agent("a", {"other": 1}, {"ok": True}, **SCORED), "b": w.function("b")}
    run = await w.run(nodes, edge("a", "b", Type="FieldEquals", Field="ok", Value=True))
    assert (run.output, codes(run), len(w.asked("a"))) == ("b", ["unknown_type"], 2)


@pytest.mark.parametrize("mode", ["Native", "Tool"])
@pytest.mark.parametrize(("reply", "kind"), [({"Score": 1}, "Score"), ({"why": "w"}, "Why")])
async def test_a_union_names_the_type_that_matched(w, mode, reply, kind):
    node = w.agent("a", reply, OutputMode="Union", UnionTypeNames=["Score", "Why"], StructuredOutputMode=mode)
    run = await w.run({"a": node}, Types={"Score": SCORE, "Why": WHY})
    assert (run.output, run.outputs["a"]["matched_type"]) == (reply, kind)


@pytest.mark.parametrize(
    ("reply", "outputs", "ran"),
    [
        (
            [call("handoff_to_b", message="take it"), call("handoff_to_c")],
            {"handoff_target": "b", "response": "take it", "answer": "take it"},
            "b",
        ),
        ("I can answer", {"response": "I can answer", "answer": "I can answer"}, "rest"),
    ],
)
async def test_the_first_handoff_wins_and_an_answer_fires_only_other_edges(w, reply, outputs, ran):
    router = w.agent("a", reply, OutputMode="Handoff", HandoffTargets={"b": "Bills", "c": "Cards"})
    run = await w.run({"a": router, **w.functions("b c rest")}, edge("a", "rest", Type="Default"))
    assert (run.outputs["a"], list(w.counts())) == (outputs, [ran])


async def test_a_workflow_as_a_tool(w):
    child = file({"shout": w.function("shout", lambda ctx: ctx.input.upper())})
    tools = [
        {"Name": "loud", "Description": "d", "Workflow": child},
        {"Name": "broken", "Description": "d", "Workflow": file({"bad": w.failing("bad")})},
    ]
    calls = [call("loud", input="a"), call("loud", input="b"), call("broken", input="c")]
    run = await w.run({"a": w.agent("a", calls, "done", spec={"Tools": tools})})
    assert w.results("a") == ["A", "B", "The workflow failed at a/broken/bad: ValueError: bad broke"]
    assert (run.output, run.nodes["a/loud/shout"].visits) == ("done", 2)


async def test_a_built_workflow_needs_no_registration(w):
    class Triage(BaseModel):
        intent: Literal["refund", "other"]

    def refund(order: int):
        return f"refunded {order}"

    w.script |= {"triage": [{"intent": "refund"}], "act": [call("refund", order=7), "done"]}
    workflow = (
        Workflow.builder("Refund")
        .agent("triage", Agent(instructions="triage"), output_type=Triage)
        .agent("act", Agent(instructions="act", tools=[refund]))
        .function("other", lambda ctx: "other")
        .edge("triage", "act", when.equals("intent", "refund") & ~when.exists("fraud"))
        .edge("triage", "other", lambda outputs: outputs["intent"] == "other")
        .build()
    )
    run = await w.engine(registry=None).run(workflow, "Refund order 7")
    assert (run.output, w.results("act"), statuses(run)["other"]) == ("done", ["refunded 7"], "skipped")


@pytest.mark.parametrize(("mode", "deltas"), [("PerNode", ["one", " two"]), ("PerLayer", [])])
async def test_text_streams_between_recorded_events(w, mode, deltas):
    workflow = Workflow.from_dict(file({"a": w.agent("a", "one two")}, Settings={"StreamingMode": mode}))
    events = await w.engine().stream(workflow, "in", id="r")
    assert [event.text for event in events if event.id is None] == deltas
    assert [event for event in events if event.id] == await w.engine().events("r")
    assert (events[-1].type, events[-1].output) == ("run_ended", "one two")
