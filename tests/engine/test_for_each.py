import asyncio

import pytest

from support.definitions import edge, file
from support.world import call, codes
from waypost import TransientError


def picky(w, bad, **options):
    def does(ctx):
        if ctx.input in bad:
            raise TransientError(f"no {ctx.input}")
        return ctx.input * 10

    return w.function("each", does, ForEach="input", **options)


async def test_results_keep_their_order_within_the_limit(w):
    now, most = [], []

    async def work(ctx):
        now.append(1)
        most.append(len(now))
        await asyncio.sleep(0.002 * (9 - ctx.values["index"]))
        now.pop()
        return ctx.input

    run = await w.run(
        {"each": w.function("each", work, ForEach="input", MaxConcurrent=3)}, input=list("abcdefg")
    )
    assert (run.output, max(most)) == (list("abcdefg"), 3)
    assert [(event.done, event.total) for event in await w.events("item_completed")][-1] == (7, 7)


async def test_an_agent_gets_each_item_in_its_template(w):
    node = w.agent(
        "a", lambda request: request.input, ForEach="input.pages", InputTemplate="{{index}} {{item.url}}"
    )
    assert (await w.run({"a": node}, input={"pages": [{"url": "x"}, {"url": "y"}]})).output == ["0 x", "1 y"]


@pytest.mark.parametrize(("items", "status", "output"), [([], "completed", []), ("text", "failed", None)])
async def test_an_empty_list_and_no_list(w, items, status, output):
    run = await w.run({"each": picky(w, ())}, input=items)
    assert (run.status, run.output, w.calls) == (status, output, [])


async def test_an_isolated_item_leaves_null_and_an_error(w):
    node = picky(w, [2], OnError={"Mode": "Isolate"}, Retry={"InitialDelay": 0.001})
    run = await w.run({"each": node}, input=[1, 2, 3])
    assert (run.output, sorted(w.inputs("each")), codes(run)) == (
        [10, None, 30],
        [1, 2, 2, 2, 3],
        ["items_failed"],
    )
    assert run.outputs["each"]["errors"] == [{"index": 1, "code": "transient", "message": "no 2"}]


async def test_a_resume_repeats_only_the_item_that_failed(w):
    bad = [2]
    assert (await w.run({"each": picky(w, bad, MaxConcurrent=1)}, input=[1, 2, 3])).status == "failed"
    bad.clear()
    assert ((await w.resume()).output, w.inputs("each")) == ([10, 20, 30], [1, 2, 2, 3])


async def test_a_fallback_answers_for_one_item(w):
    node = picky(w, [2], OnError={"Mode": "Fallback", "FallbackAgent": "spare"})
    run = await w.run({"each": node, "spare": w.function("spare")}, input=[1, 2, 3])
    assert (run.output, w.inputs("spare")) == ([10, "spare", 30], [2])


async def test_each_item_is_approved_alone(w):
    run = await w.run({"each": picky(w, (), Approval={}, OnError={"Mode": "Isolate"})}, input=[1, 2, 3])
    requests = {request.value: request for request in run.requests}
    await w.answer(requests[30], value=33)
    await w.answer(requests[20], decision="reject")
    assert ((await w.answer()).output, len(w.calls)) == ([10, None, 33], 3)


async def test_requests_surface_from_any_depth(w):
    ask = file({"q": {"Ask": {"Prompt": "{{input}}?"}}})
    tools = [{"Name": "t", "Description": "d", "Workflow": ask}]
    agent = w.agent("a", lambda r: r.messages[-1]["text"] if r.messages[1:] else call("t", input=r.input))
    agent["Agent"]["Tools"] = tools
    child = file({"a": agent, "f": w.function("f", lambda ctx: ctx.input)}, edge("a", "f"))
    run = await w.run({"each": {"Workflow": child, "ForEach": "input"}}, input=["x", "y"])
    assert sorted((r.node, r.prompt) for r in run.requests) == [("each/a/t/q", "x?"), ("each/a/t/q", "y?")]
    for request in run.requests:
        run = await w.answer(request, value=request.prompt.upper())
    assert run.output == ["X?", "Y?"]
