"""Random graphs, nested loops included, give the same inputs and output in any finishing order."""

import asyncio
import random
from collections import defaultdict
from hashlib import sha256

from hypothesis import given, settings
from hypothesis import strategies as st

from support.definitions import edge, file
from waypost import Engine, Registry, Workflow
from waypost.definition.graph import Graph

CONDITIONS = [
    {},
    {},
    {"Type": "FieldLessThan", "Field": "dice", "Value": 3},
    {"Type": "FieldGreaterThan", "Field": "dice", "Value": 1},
    {"Type": "Default"},
    {"Type": "UpstreamAllDone"},
    {"Type": "LoopExhausted"},
]


@st.composite
def workflows(draw):
    names = [f"n{i}" for i in range(draw(st.integers(3, 8)))]
    pairs = st.tuples(st.sampled_from(names), st.sampled_from(names))
    edges = [
        edge(*pair, **draw(st.sampled_from(CONDITIONS)))
        for pair in draw(st.lists(pairs, min_size=len(names), max_size=2 * len(names), unique=True))
    ]
    modes = st.sampled_from(["Skip", "Isolate"])
    nodes = {name: {"Function": name, "OnError": {"Mode": draw(modes)}} for name in names}
    options = {"UseChangeAwareIteration": draw(st.booleans())}
    limits = {"MaxIterations": 4, "MaxConcurrency": draw(st.sampled_from([None, None, 2]))}
    return file(nodes, *edges, Settings={**limits, "IterationOptions": options})


async def outcome(data, seed):
    """Each node's result depends on all that it can see, so any difference spreads."""
    app, timing, seen = Registry(), random.Random(seed), defaultdict(list)

    def node(name):
        async def function(ctx):
            for _ in range(timing.choice([0, 0, 3, 10, 40])):
                await asyncio.sleep(0)
            seen[name].append(view := repr((ctx.input, dict(ctx.values))))
            digest = sha256((name + view).encode()).digest()
            if digest[1] < 16:
                raise ValueError("unlucky")
            return {"dice": digest[0] % 5, "mark": digest[:4].hex()}

        return function

    for name in data["Agents"]:
        app.function(node(name), name=name)
    async with Engine(registry=app) as engine:
        run = await engine.run(Workflow.from_dict(data), "in")
    assert run.status == "completed" or run.error.code == "loop_exhausted"
    return (run.output, run.outputs, run.nodes, seen) if run.status == "completed" else None


def test_timing_changes_nothing():
    nested = []

    @settings(max_examples=200, derandomize=True, deadline=None, database=None)
    @given(workflows())
    def check(data):
        first, *others = (asyncio.run(outcome(data, seed)) for seed in range(4))
        assert others == [first] * 3
        graph = Graph(list(data["Agents"]), [(e["From"], e["To"]) for e in data["Edges"]], set())
        if first and any(len(unit.loops) > 1 and len(first[3][n]) > 1 for n, unit in graph.nodes.items()):
            nested.append(data)

    check()
    assert len(nested) > 20, "too few runs went round a nested loop"
