"""Retries, timeouts and error policies."""

import asyncio
import time
from datetime import datetime

import pytest

from support.definitions import edge, file
from support.openai_server import Cut, OpenAIServer, Status
from support.world import call, codes, statuses, until
from waypost import TransientError, Workflow

QUICK = {"InitialDelay": 0.001}


def forever(_):
    return asyncio.Event().wait()


async def test_fault_15_a_resume_runs_only_what_failed_and_what_follows(w):
    nodes = {**w.functions("s1 s2"), "s3": w.failing("s3", times=1), **w.functions("s4 s5")}
    run = await w.run(nodes, *(edge(f"s{i}", f"s{i + 1}") for i in range(1, 5)))
    assert (run.status, run.error.node, run.error.message) == ("failed", "s3", "ValueError: s3 broke")
    del w.calls[:2]
    run = await w.resume()
    assert (run.status, run.error) == ("completed", None)
    assert [name for name, _ in w.calls] == ["s3", "s3", "s4", "s5"]


async def test_stop_lets_running_nodes_finish_and_starts_no_other(w):
    async def slow(_):
        await until(lambda: w.events("node_failed"))
        return "kept"

    nodes = {"bad": w.failing("bad", times=1), "slow": w.function("slow", slow), "next": w.function("next")}
    run = await w.run(nodes, edge("slow", "next"))
    assert statuses(run) == {"bad": "failed", "slow": "completed", "next": "pending"}
    await w.resume()
    assert w.counts() == {"bad": 2, "slow": 1, "next": 1}


@pytest.mark.parametrize(
    ("mode", "ran"),
    [("Skip", {"last"}), ("SkipDependents", {"last"}), ("Isolate", {"next", "join", "last"})],
)
async def test_tolerated_errors(w, mode, ran):
    nodes = {"bad": w.failing("bad", OnError={"Mode": mode}), **w.functions("ok next join tested last")}
    edges = [
        *(edge(*pair.split()) for pair in ("bad next", "next join", "ok join")),
        edge("bad", "tested", Type="FieldNotExists", Field="answer"),
        edge("join", "last", Type="UpstreamAllDone"),
    ]
    run = await w.run(nodes, *edges)
    assert (run.status, codes(run), statuses(run)["bad"]) == ("completed", ["node_failed"], "failed")
    assert set(w.counts()) == {"bad", "ok", *ran}


async def test_a_fallback_answers_in_the_nodes_place(w):
    policy = {"Mode": "Fallback", "FallbackAgent": "spare"}
    nodes = {
        "main": w.failing("main", OnError=policy, InputTemplate="<{{input}}>", OutputKey="text"),
        "spare": w.agent("spare", RecoveryOnly=True),
        "next": w.function("next", InputKey="main.text"),
    }
    run = await w.run(nodes, edge("main", "next"))
    assert (w.inputs("spare"), w.inputs("next"), codes(run)) == (["<in>"], ["<spare>"], ["fallback"])


@pytest.mark.parametrize(("mode", "status"), [("Stop", "failed"), ("Isolate", "completed")])
async def test_a_fallback_that_fails_too(w, mode, status):
    policy = {"Mode": "Fallback", "FallbackAgent": "spare", "ExhaustionMode": mode}
    nodes = {"main": w.failing("main", OnError=policy), "spare": w.failing("spare", times=1)}
    assert (await w.run(nodes)).status == status
    assert (await w.resume()).output == ("spare" if mode == "Stop" else None)


@pytest.mark.parametrize(
    ("error", "retry", "calls"),
    [
        (TransientError("x"), None, 1),
        (TransientError("x"), QUICK, 3),
        (TimeoutError(), {**QUICK, "MaxAttempts": 2}, 2),
        (ConnectionResetError(), QUICK, 3),
        (ValueError(), QUICK, 1),
        (ValueError(), {**QUICK, "OnlyTransient": False}, 3),
        (SystemExit(3), QUICK, 1),
    ],
)
async def test_what_is_retried(w, error, retry, calls):
    run = await w.run({"f": w.failing("f", error, Retry=retry)})
    assert (run.status, len(w.calls)) == ("failed", calls)


@pytest.mark.parametrize(
    ("retry", "delays"),
    [
        ({"Strategy": "Constant"}, [100, 100, 100]),
        ({"Strategy": "Linear"}, [100, 200, 300]),
        ({}, [100, 200, 400]),
        ({"MaxDelay": 150}, [100, 150, 150]),
        ({"Strategy": "JitteredExponential", "InitialDelay": 200}, [200, 400, 800]),
    ],
)
async def test_long_delays_are_timers_and_attempts_count_across_processes(w, later, retry, delays):
    retry = {"InitialDelay": 100, "MaxAttempts": 4, **retry}
    run = await w.run({"f": w.failing("f", TransientError("x"), Retry=retry)})
    for _ in delays:
        assert run.status == "waiting"
        later(2000)
        run = await w.resume()
    assert (run.status, len(w.calls)) == ("failed", 4)
    retries = await w.events("node_retrying")
    waited = [
        (datetime.fromisoformat(e.until) - datetime.fromisoformat(e.at)).total_seconds() for e in retries
    ]
    assert waited == pytest.approx(delays, rel=0.51 if "Jittered" in retry.get("Strategy", "") else 0.05)


async def test_retries_keep_the_key_and_the_recorded_steps(w):
    keys, steps = [], []

    async def flaky(ctx):
        keys.append(ctx.idempotency_key)
        first = await ctx.step("first", lambda: steps.append(1) or (1, 2))
        if len(keys) < 3:
            raise TransientError("again")
        return first

    run = await w.run({"f": w.function("f", flaky, Retry=QUICK)})
    assert (run.output, len(keys), len(set(keys)), steps) == ([1, 2], 3, 1, [1])


@pytest.mark.parametrize("by_default", [False, True])
async def test_a_timeout_is_per_attempt(w, by_default):
    node = w.function("f", forever, Retry={**QUICK, "MaxAttempts": 2}, Timeout=None if by_default else 0.02)
    run = await w.run({"f": node}, Settings={"DefaultTimeout": 0.02 if by_default else 600})
    assert (run.error.code, len(w.calls)) == ("timeout", 2)


async def test_a_blocking_function_is_abandoned_at_its_timeout(w):
    w.app.function(lambda ctx: time.sleep(600), name="stuck")
    assert (await w.run({"f": {"Function": "stuck", "Timeout": 0.02}})).error.code == "timeout"


async def test_waiting_for_a_person_is_not_working_time(w, later):
    child = file({"ask": {"Ask": {"Prompt": "?"}}})
    await w.run({"kid": {"Workflow": child, "Timeout": 60, "Approval": {}}})
    later(3600)
    await w.answer(value=1)
    later(3600)
    assert (await w.answer()).output == 1


async def test_a_childs_timeout_abandons_its_calls(w):
    run = await w.run({"kid": {"Workflow": file({"f": w.function("f", forever)}), "Timeout": 0.05}})
    assert (run.error.code, run.error.node) == ("timeout", "kid")


async def test_retrying_a_child_repeats_only_what_failed(w):
    nodes = {"a": w.function("a"), "b": w.failing("b", TransientError("x"), times=1)}
    run = await w.run({"kid": {"Workflow": file(nodes, edge("a", "b")), "Retry": QUICK}})
    assert (run.output, w.counts()) == ("b", {"a": 1, "b": 2})


async def test_fault_3_a_retried_model_call_does_not_repeat_the_payment(w):
    payments = []
    w.app.tool(lambda: payments.append(1), name="pay")
    node = w.agent("a", call("pay"), TransientError("busy"), "paid", spec={"Tools": ["pay"]}, Retry=QUICK)
    assert ((await w.run({"a": node})).output, payments) == ("paid", [1])


@pytest.mark.parametrize(
    ("replies", "requests", "output"),
    [
        ([Status(429, {"Retry-After": "1"}), Status(503), "whole"], 3, "whole"),
        ([Status(400), "never"], 1, None),
        ([Cut("half of an answer"), Cut("half of an answer", cleanly=False), "whole"], 3, "whole"),
    ],
)
async def test_fault_31_errors_of_a_model_server(w, monkeypatch, replies, requests, output):
    with OpenAIServer({"a": replies}) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        workflow = Workflow.from_dict(file({"a": w.agent("a", Retry=QUICK)}))
        began = time.monotonic()
        run = await w.engine(model="openai:m").run(workflow, "in", on_event=lambda _: None)
    assert (run.output, server.counts()) == (output, {"a": requests})
    assert getattr(replies[0], "code", None) != 429 or time.monotonic() - began >= 1
