"""Spans and metrics, as an SDK in real processes exports them."""

import json
import subprocess
import sys
from collections import Counter

from support.openai_server import INPUT_TOKENS, OUTPUT_TOKENS, call

TRACE = "0af7651916cd43dd8448eb211c80319c"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

APP = """
import os
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from waypost import Registry

def into(kind):
    return {"out": open(f"{os.getpid()}.{kind}", "w"), "formatter": lambda data: data.to_json(None) + "\\n"}

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(**into("spans"))))
reader = PeriodicExportingMetricReader(ConsoleMetricExporter(**into("metrics")))
metrics.set_meter_provider(MeterProvider([reader]))
app = Registry()

@app.tool
def look_up(order: str) -> str:
    raise LookupError(order)

@app.tool(requires_approval=True)
def refund(order: str) -> str:
    with trace.get_tracer("shop").start_as_current_span("bank"):
        return "private result"
"""
AGENT = {"Agent": {"SystemInstructions": "private instructions", "Tools": ["look_up", "refund"]}}
REFUND = {"Name": "Refund", "Agents": {"desk": AGENT}}
QUIET = {"Name": "Quiet", "Agents": {"w": {"Wait": 0}}, "Settings": {"EnableMetrics": False}}


def exported(server, folder):
    """Its spans, and its points by metric. Stopping it also shows that a drain flushes them."""
    server.process.terminate()
    assert server.process.wait(60) == 0
    spans, batches = (
        [json.loads(line) for line in (folder / f"{server.process.pid}.{kind}").read_text().splitlines()]
        for kind in ("spans", "metrics")
    )
    scopes = batches[-1]["resource_metrics"][0]["scope_metrics"]
    return spans, {m["name"]: m["data"]["data_points"] for scope in scopes for m in scope["metrics"]}


def test_a_run_is_one_trace_across_processes(launch, model, tmp_path):
    order = {"order": "private order"}
    model.script["private instructions"] = [
        call("look_up", **order),
        call("refund", **order),
        "private reply",
    ]
    first = launch(REFUND, QUIET, app=APP).ready()
    start = {"workflow": "Refund", "id": "r", "input": "private input"}
    run = first.post("/v1/runs?wait=60", start, headers={"traceparent": f"00-{TRACE}-{'1' * 16}-01"}).json()
    assert first.post("/v1/runs?wait=60", {"workflow": "Quiet"}).json()["status"] == "completed"
    before, points = exported(first, tmp_path)
    second = launch(app=APP, env={CAPTURE: "true"}).ready()
    second.post(f"/v1/runs/r/requests/{run['requests'][0]['id']}?wait=60", {"decision": "approve"})
    after, _ = exported(second, tmp_path)

    spans = {s["context"]["span_id"]: s for s in before + after if s["context"]["trace_id"] == f"0x{TRACE}"}
    tree = Counter(
        (spans[s["parent_id"]]["name"], s["name"]) for s in spans.values() if s["parent_id"] in spans
    )
    assert tree == {
        ("POST /v1/runs", "start Refund"): 1,
        ("start Refund", "invoke_workflow Refund"): 2,
        ("invoke_workflow Refund", "node desk"): 2,
        ("node desk", "chat gpt-4o-mini"): 3,
        ("node desk", "execute_tool look_up"): 1,
        ("node desk", "execute_tool refund"): 1,
        ("execute_tool refund", "bank"): 1,
    }
    failed = [s for s in spans.values() if s["status"]["status_code"] == "ERROR"]
    assert [(s["name"], s["attributes"]["error.type"]) for s in failed] == [
        ("execute_tool look_up", "LookupError")
    ]
    chat, *_, captured = (s for s in spans.values() if s["name"].startswith("chat"))
    assert chat["kind"] == "SpanKind.CLIENT"
    assert chat["attributes"] == {
        "waypost.run.id": "r",
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": INPUT_TOKENS,
        "gen_ai.usage.output_tokens": OUTPUT_TOKENS,
    }
    assert "private" not in json.dumps([before, points])
    assert "Quiet" not in json.dumps([before, points])

    tokens = {p["attributes"]["gen_ai.token.type"]: p["sum"] for p in points["gen_ai.client.token.usage"]}
    assert tokens == {"input": 2 * INPUT_TOKENS, "output": 2 * OUTPUT_TOKENS}
    timed = ["waypost.run", "waypost.node", "waypost.tool", "gen_ai.client.operation"]
    assert [[point["count"] for point in points[f"{name}.duration"]] for name in timed] == [
        [1],
        [1],
        [1],
        [2],
    ]
    assert points["waypost.run.duration"][0]["attributes"]["waypost.status"] == "waiting"
    assert "waypost.run.id" not in json.dumps(points)

    sent, said = (
        json.loads(captured["attributes"][f"gen_ai.{side}.messages"]) for side in ("input", "output")
    )
    assert [message["role"] for message in sent] == ["user", "assistant", "tool", "assistant", "tool"]
    assert sent[-1]["parts"][0]["response"] == "private result"
    assert said[0]["parts"] == [{"type": "text", "content": "private reply"}]


def test_without_an_sdk_nothing_is_imported_or_recorded(tmp_path):
    program = """
import sys
from waypost import SyncEngine, Workflow
workflow = Workflow.from_dict({"Name": "W", "Agents": {"w": {"Wait": 0}}})
with SyncEngine("store") as engine:
    engine.run(workflow)
    assert "opentelemetry" not in sys.modules
    import opentelemetry.trace
    engine.run(workflow)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    starts = [text for file in tmp_path.rglob("*.json") if "run_started" in (text := file.read_text())]
    assert ['"trace"' in text for text in starts] == [False, False]
