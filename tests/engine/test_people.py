"""Requests and their answers. Every answer comes from another engine."""

import asyncio

import pytest

from support.definitions import edge, file
from support.world import call, codes, statuses, until
from waypost import Conflict, InvalidInput, NotFound, Workflow

ASK = {"Ask": {"Prompt": "?"}}
REJECT = {"decision": "reject"}


@pytest.fixture
def refunds(w):
    made = []

    @w.app.tool(requires_approval=True)
    def refund(order: int, amount: float = 10):
        made.append((order, amount))
        return f"refunded {order}"

    return made


def refunding(w, *replies, **tool):
    return {"a": w.agent("a", *replies, "done", spec={"Tools": [{"Name": "refund", **tool}]})}


async def test_fault_1_rejections_repeat_nothing(w, refunds):
    counted = []
    w.app.tool(lambda: counted.append(1), name="count")
    replies = [call("count"), call("refund", order=1)], call("refund", order=2), call("refund", order=3)
    await w.run({"a": w.agent("a", *replies, "done", spec={"Tools": ["count", "refund"]})})
    await w.answer(**REJECT, comment="not that one")
    await w.answer(**REJECT)
    assert (await w.answer()).output == "done"
    assert (counted, refunds, len(w.asked("a"))) == ([1], [(3, 10)], 4)
    assert "not that one" in w.results("a")[1]


async def test_fault_9_three_gated_calls_are_answered_in_reverse(w, refunds):
    run = await w.run(refunding(w, [call("refund", order=n) for n in (1, 2, 3)]))
    first, second, third = sorted(run.requests, key=lambda request: request.value["order"])
    with pytest.raises(InvalidInput, match="Several requests"):
        await w.answer()
    assert {request.id for request in (await w.answer(third)).requests} == {first.id, second.id}
    assert (await w.answer(second, **REJECT)).requests == [first]
    assert (await w.answer(first)).status == "completed"
    assert refunds == [(3, 10), (1, 10)]
    assert ["rejected" in result for result in w.results("a")] == [False, True, False]


async def test_fault_10_an_answer_reaches_a_run_that_another_process_drives(w):
    release = asyncio.Event()
    nodes = {
        "x": ASK,
        "y": ASK,
        "busy": w.function("busy", lambda _: release.wait()),
        **w.functions("then join"),
    }
    edges = edge("x", "then"), *(edge(name, "join") for name in ("then", "y", "busy"))
    driving = asyncio.create_task(w.run(nodes, *edges))
    await until(lambda: w.calls)
    requests = {request.node: request for request in await until(w.engine().requests)}
    await w.answer(requests["x"], value="yes")
    await until(lambda: w.counts()["then"])
    release.set()
    assert ([request.node for request in (await driving).requests], w.counts()["join"]) == (["y"], 0)
    await w.answer(value=0)
    assert w.inputs("join") == [{"y": 0, "busy": True, "then": "then"}]


async def test_fault_11_a_repeated_answer_never_answers_the_next_question(w):
    run = await w.run({"kid": {"Workflow": file({"one": ASK, "two": ASK}, edge("one", "two"))}})
    for _ in range(2):
        after = await w.answer(run.requests[0], value="first")
        assert [request.node for request in after.requests] == ["kid/two"]


async def test_fault_12_the_request_shows_what_will_run_and_edits_are_checked(w, refunds):
    (request,) = (await w.run(refunding(w, call("refund", order="7"), Audience="finance"))).requests
    assert (request.kind, request.tool, request.audience) == ("tool", "refund", "finance")
    assert request.value == {"order": 7, "amount": 10}
    with pytest.raises(InvalidInput, match="order"):
        await w.answer(value={"order": "seven"})
    await w.answer(value={"order": 7, "amount": "2.5"}, by="kim", on_behalf_of="lee")
    (answered,), (called,) = await w.events("request_answered"), await w.events("tool_called")
    assert answered.value == called.arguments == {"order": 7, "amount": 2.5}
    assert (refunds, answered.by, answered.on_behalf_of) == ([(7, 2.5)], "kim", "lee")


async def test_approval_by_a_condition_and_a_file_cannot_lift_one(w, refunds):
    @w.app.tool
    def pay(amount: int):
        return "paid"

    large = {"Type": "FieldGreaterThan", "Field": "amount", "Value": 50}
    tools = [{"Name": "pay", "RequiresApproval": large}, {"Name": "refund", "RequiresApproval": False}]
    calls = [call("pay", amount=5), call("pay", amount="51"), call("refund", order=1)]
    run = await w.run({"a": w.agent("a", calls, spec={"Tools": tools})})
    assert [(r.tool, r.value["amount"]) for r in run.requests] == [("pay", 51), ("refund", 10)]


async def test_ask_human(w):
    run = await w.run(
        {"a": w.agent("a", call("ask_human", question="Who?"), "ok", spec={"Tools": ["ask_human"]})}
    )
    assert (run.requests[0].kind, run.requests[0].prompt) == ("input", "Who?")
    await w.answer(value="Kim")
    assert w.results("a") == ["Kim"]


@pytest.mark.parametrize("value", [False, 0, "", None, {"City": "Oslo"}])
async def test_every_value_is_an_answer(w, value):
    run = await w.run({"q": {"Ask": {"Prompt": "About {{input}}?"}}})
    assert run.requests[0].prompt == "About in?"
    run = await w.answer(value=value)
    assert (run.status, run.output, run.requests) == ("completed", value, [])
    assert not value or run.outputs["q"]["city"] == "Oslo"


async def test_an_invalid_late_repeated_or_conflicting_answer_changes_nothing(w, later):
    ask = {"Ask": {"Prompt": "?", "Schema": {"type": "integer"}, "Timeout": "1h"}}
    first, second = (await w.run({"one": ask, "two": ask})).requests
    await w.answer(first, value=1)
    before = await w.get(), await w.engine().events("r")
    await w.answer(first, value=1)
    for request, answer, error, code in [
        (first, {"value": 2}, Conflict, "already_answered"),
        (first, {"value": True}, Conflict, "already_answered"),
        (first, REJECT, Conflict, "already_answered"),
        (second, {"value": "x"}, InvalidInput, "invalid_answer"),
        (second, {"decision": "approve"}, InvalidInput, "invalid_answer"),
        (second, {"decision": "maybe"}, InvalidInput, "invalid_answer"),
        (second, {"value": float("nan")}, InvalidInput, "not_json"),
        ("nothing", {"value": 1}, NotFound, "not_found"),
    ]:
        with pytest.raises(error) as caught:
            await w.answer(request, **answer)
        assert caught.value.code == code
    later(3601)
    with pytest.raises(Conflict, match="expired"):
        await w.answer(second, value=1)
    assert (await w.get(), await w.engine().events("r")) == before


@pytest.mark.parametrize(
    ("node", "status", "output"),
    [
        ({"Ask": {"Prompt": "?", "Timeout": "1d", "Default": False}}, "completed", False),
        ({"Ask": {"Prompt": "?", "Timeout": "1d"}}, "failed", None),
        ({"Function": "f", "Approval": {"Timeout": "1d", "OnTimeout": "Approve"}}, "completed", "f"),
        ({"Function": "f", "Approval": {"Timeout": "1d"}}, "failed", None),
        ({"Wait": "1d"}, "completed", None),
    ],
)
async def test_deadlines_and_timers(w, later, node, status, output):
    w.function("f")
    await w.run({"n": node})
    later(86_000)
    assert (await w.resume()).status == "waiting"
    later(500)
    run = await w.resume()
    assert (run.status, run.output, run.requests) == (status, output, [])


async def test_a_driver_sleeps_through_a_short_timer(w):
    assert (await w.run({"nap": {"Wait": 0.05}, "f": w.function("f")}, edge("nap", "f"))).output == "f"


async def test_a_result_is_revised_edited_and_then_routed(w):
    approval = {"Message": "Send {{answer}}?", "MaxRevisions": 1}
    nodes = {"a": w.agent("a", "one", "two", Approval=approval), "send": w.function("send")}
    run = await w.run(nodes, edge("a", "send", Type="FieldEquals", Field="answer", Value="three"))
    assert (run.requests[0].prompt, run.requests[0].value) == ("Send one?", "one")
    assert (await w.answer(**REJECT, comment="Shorter.")).requests[0].value == "two"
    assert "Shorter." in w.inputs("a")[1]
    with pytest.raises(InvalidInput):
        await w.answer(value=3)
    await w.answer(value="three")
    assert w.inputs("send") == ["three"]


@pytest.mark.parametrize("node", [ASK, {"Function": "f", "Approval": {}}])
async def test_a_rejection_fires_only_rejected_edges(w, node):
    w.function("f")
    await w.run({"n": node, **w.functions("yes no")}, edge("n", "yes"), edge("n", "no", Type="Rejected"))
    run = await w.answer(**REJECT, comment="why")
    assert (run.outputs["n"], w.inputs("no"), statuses(run)["yes"]) == (
        {"comment": "why"},
        ["why"],
        "skipped",
    )


async def test_without_such_an_edge_the_node_fails_and_a_resume_asks_again(w):
    (first,) = (await w.run({"f": w.function("f", Approval={})})).requests
    assert (await w.answer(**REJECT)).error.code == "rejected"
    (second,) = (await w.resume()).requests
    assert (second.id != first.id, (await w.answer()).output, len(w.calls)) == (True, "f", 1)


async def test_an_approval_that_does_not_apply_asks_nothing(w):
    approval = {"When": {"Type": "FieldEquals", "Field": "answer", "Value": "risky"}}
    assert (await w.run({"f": w.function("f", Approval=approval)})).status == "completed"


async def test_signals_may_come_early_and_a_repeated_id_does_nothing(w):
    paid = {"Ask": {"Signal": "paid", "Schema": {"type": "integer"}}}
    await w.run({"gate": ASK, "one": paid, "two": paid}, edge("gate", "one"), edge("one", "two"))
    for _ in range(2):
        await w.engine().signal("r", "paid", 1, id="webhook-1")
    with pytest.raises(InvalidInput, match="schema"):
        await w.engine().signal("r", "paid", "much")
    assert codes(await w.engine().signal("r", "payd")) == ["unknown_signal"]
    run = await w.answer(value="go")
    assert (run.outputs["one"]["answer"], [(r.node, r.kind) for r in run.requests]) == (
        1,
        [("two", "signal")],
    )
    assert (await w.engine().signal("r", "paid", 2)).output == 2
    with pytest.raises(Conflict):
        await w.engine().signal("r", "paid", 3)


@pytest.mark.parametrize(
    ("answer", "starts", "result"),
    [({"decision": "approve"}, 2, "sent"), ({"value": "by hand"}, 1, "by hand"), (REJECT, 1, "as failed")],
)
@pytest.mark.parametrize("cut", ["timeout", "exit"])
async def test_an_at_most_once_call_that_was_cut_off_is_asked_about(w, cut, answer, starts, result):
    started = []

    @w.app.tool(at_most_once=True, timeout=0.02 if cut == "timeout" else None)
    async def send():
        started.append(1)
        return "sent" if len(started) > 1 else await asyncio.Event().wait()

    driving = asyncio.create_task(w.run({"a": w.agent("a", call("send"), "ok", spec={"Tools": ["send"]})}))
    await until(lambda: started)
    if cut == "exit":
        driving.cancel()
    await asyncio.wait([driving])
    assert [request.kind for request in (await w.resume()).requests] == ["uncertain"]
    await w.answer(**answer)
    assert (len(started), result in w.results("a")[0]) == (starts, True)


def chain(w, budget):
    nodes = {name: w.agent(name) for name in "abcde"}
    return w.run(nodes, *map(edge, "abcd", "bcde"), Settings={"Budget": budget})


async def test_a_budget_asks_grants_the_same_again_and_fails_when_refused(w):
    assert [request.kind for request in (await chain(w, {"MaxModelCalls": 2})).requests] == ["budget"]
    assert (await w.answer()).usage.model_calls == 4
    run = await w.answer(**REJECT)
    assert (run.error.code, len(w.model.requests)) == ("budget_exceeded", 4)


async def test_a_budget_can_fail_at_once(w):
    run = await chain(w, {"MaxTokens": 1, "OnLimit": "Fail"})
    assert (run.error.code, len(w.model.requests)) == ("budget_exceeded", 1)


async def test_a_cost_budget_needs_a_known_price(w):
    with pytest.raises(Exception, match="price"):
        await chain(w, {"MaxCost": 1})
    assert (w.model.requests, await w.engine().runs()) == ([], [])


async def test_hooks_hear_of_each_request_and_their_failure_is_a_warning(w):
    heard = []
    w.app.on_request(heard.append)
    w.app.on_request(lambda request: request.node == "y" and 1 / 0)
    run = await w.run({"x": ASK, "y": ASK})
    assert (sorted(heard, key=lambda request: request.node), codes(run)) == (run.requests, ["notice_failed"])
    await w.answer(run.requests[0], value=1)
    assert len(heard) == 2


async def test_without_checkpointing_a_run_cannot_wait(w):
    workflow = Workflow.from_dict(file({"q": ASK}, Settings={"EnableCheckpointing": False}))
    run = await w.engine().run(workflow)
    assert ("--checkpoint" in run.error.message, await w.engine().runs()) == (True, [])
    assert (await w.engine().run(workflow, checkpoint=True)).status == "waiting"
