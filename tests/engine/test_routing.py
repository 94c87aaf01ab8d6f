"""Which nodes run, and what each is given."""

import asyncio

import pytest

from support.definitions import edge, file
from support.world import codes, statuses, until


def equals(field, value):
    return {"Type": "FieldEquals", "Field": field, "Value": value}


async def test_a_join_runs_once_with_every_branch_in_file_order(w):
    nodes = {**w.functions("top left right"), "join": w.agent("join"), "sum": w.function("sum")}
    branches = [edge(side, end) for side in ("right", "left") for end in ("join", "sum")]
    run = await w.run(nodes, edge("top", "left"), edge("top", "right"), *branches)
    assert w.inputs("left") == ["top"]
    assert w.inputs("join") == ["in\n\n[left]\nleft\n\n[right]\nright"]
    assert w.inputs("sum") == [{"left": "left", "right": "right"}]
    assert run.output == {"join": "<join>", "sum": "sum"}


@pytest.mark.parametrize(("kind", "taken"), [("a", "a"), ("b", "b"), ("other", "rest")])
async def test_a_router_takes_one_branch_and_the_join_does_not_wait_for_the_others(w, kind, taken):
    nodes = {"pick": w.function("pick", {"Kind": kind}), **w.functions("a b rest join")}
    routes = [edge("pick", name, **equals("kind", name)) for name in "ab"]
    joins = [edge(name, "join") for name in ("a", "b", "rest")]
    run = await w.run(nodes, *routes, edge("pick", "rest", Type="Default"), *joins)
    assert w.inputs("join") == [taken]
    assert sorted(statuses(run).values()).count("skipped") == 2


async def test_a_slow_branch_holds_up_only_what_depends_on_it(w):
    nodes = {"slow": w.function("slow", lambda _: until(lambda: w.counts()["c"])), **w.functions("a b c")}
    run = await w.run(nodes, edge("a", "b"), edge("b", "c"))
    assert run.output == {"slow": 1, "c": "c"}


async def test_max_concurrency_bounds_the_nodes_at_work(w):
    now, most = set(), []

    async def work(ctx):
        now.add(ctx.idempotency_key)
        most.append(len(now))
        await asyncio.sleep(0.01)
        now.remove(ctx.idempotency_key)

    await w.run({f"n{i}": w.function("work", work) for i in range(7)}, Settings={"MaxConcurrency": 2})
    assert (len(most), max(most)) == (7, 2)


async def test_keys_and_templates(w):
    template = "{{a.hits.0.url}} {{TEXT}} {{hits}} [{{a.none}}] {{context.user}} {{shared.input}}"
    nodes = {
        "a": w.function("a", {"hits": [{"url": "u"}], "text": "first"}),
        "b": w.function("b", "second", OutputKey="text"),
        "keyed": w.function("keyed", InputKey="a.hits"),
        "filled": w.agent("filled", InputTemplate=template),
    }
    edges = edge("a", "b"), edge("b", "keyed"), edge("b", "filled")
    run = await w.run(nodes, *edges, context={"user": 7}, Output="a.text")
    assert w.inputs("keyed") == [[{"url": "u"}]]
    assert w.inputs("filled") == ['u second [{"url": "u"}] [] 7 in']
    assert run.output == "first"


async def test_a_node_sees_only_what_has_a_path_to_it(w):
    async def look(ctx):
        await until(lambda: w.counts()["after"])
        return dict(ctx.values)

    nodes = {"a": w.function("a", {"x": 1}), "look": w.function("look", look), **w.functions("other after")}
    run = await w.run(nodes, edge("a", "look"), edge("other", "after"), Output="look.answer")
    assert (run.output["a.x"], run.output["input"], run.output["answer"]) == (1, "in", {"x": 1})
    assert not [key for key in run.output if key.startswith(("other", "after"))]


async def test_the_context_reaches_code_and_no_prompt(w):
    nodes = {"f": w.function("f", lambda ctx: [ctx.run_id, ctx.context]), "a": w.agent("a")}
    run = await w.run(nodes, context={"customer": "c-42"})
    assert run.output["f"] == ["r", {"customer": "c-42"}]
    assert "c-42" not in repr(w.model.requests)


async def test_a_missing_input_key_fails_the_node(w):
    run = await w.run({"a": w.function("a", {}), "b": w.function("b", InputKey="x")}, edge("a", "b"))
    assert (run.status, run.error.code, run.error.node) == ("failed", "missing_input", "b")


async def test_code_cannot_change_the_run_through_its_input(w):
    nodes = {"a": w.function("a", [1]), "b": w.function("b", lambda ctx: ctx.values["a.answer"].append(2))}
    run = await w.run(nodes, edge("a", "b"), Output="a.answer")
    assert run.output == [1]


async def test_a_predicate_runs_once_and_its_verdict_is_recorded(w):
    seen = []
    w.app.predicate(lambda outputs: seen.append(outputs) or True, name="p")
    nodes = {"a": w.function("a"), "b": {"Ask": {"Prompt": "?"}}}
    await w.run(nodes, edge("a", "b", Type="Predicate", Name="p"))
    assert (await w.answer(value=1)).output == 1
    assert seen == [{"answer": "a"}]


async def test_a_predicate_that_raises_fails_the_node_and_keeps_its_result(w):
    w.app.predicate(lambda outputs: 1 / 0, name="p")
    run = await w.run(w.functions("a b"), edge("a", "b", Type="Predicate", Name="p"))
    assert (run.error.code, run.error.node) == ("predicate_failed", "a")
    w.app.predicate(lambda outputs: True, name="p")
    assert (await w.resume()).output == "b"
    assert w.counts() == {"a": 1, "b": 1}


async def test_a_regex_that_times_out_is_false_with_a_warning(w):
    slow = {"Type": "FieldMatchesRegex", "Field": "answer", "Value": "^(a|aa)+$"}
    run = await w.run({"a": w.function("a", "a" * 200 + "!"), "b": w.function("b")}, edge("a", "b", **slow))
    assert (run.status, statuses(run)["b"], codes(run)) == ("completed", "skipped", ["regex_timeout"])


async def test_upstream_conditions(w):
    nodes = {"a": w.function("a"), **w.functions("off always some none")}
    edges = [
        edge("a", "off", **equals("answer", "no")),
        edge("off", "always", Type="UpstreamAllDone"),
        edge("off", "none", Type="UpstreamOneSuccess"),
        *(edge(source, "some", Type="UpstreamAllDoneOneSuccess") for source in ("a", "off")),
    ]
    await w.run(nodes, *edges)
    assert w.counts() == {"a": 1, "always": 1, "some": 1}


async def test_a_child_runs_in_its_parents_log(w):
    child = file({"x": w.function("x", lambda ctx: ctx.input + "!"), "y": w.function("y")}, Output="x.answer")
    run = await w.run({"a": w.function("a"), "kid": {"Workflow": child}}, edge("a", "kid"))
    assert (run.output, run.outputs["kid/y"]) == ("a!", {"answer": "y"})
    assert statuses(run) == dict.fromkeys(["a", "kid", "kid/x", "kid/y"], "completed")
