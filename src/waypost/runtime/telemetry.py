"""OpenTelemetry spans and metrics, by the GenAI conventions and with no prompt text.

Nothing is imported or measured unless the host has set up a provider. A run's first record holds its trace
context, so its spans are one trace whichever processes drive it.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

from waypost.definition.schema import Settings
from waypost.values import Object

current_run: ContextVar[str | None] = ContextVar("current_run", default=None)

_LABELS = (
    "waypost.workflow",
    "waypost.node",
    "gen_ai.operation.name",
    "gen_ai.request.model",
    "gen_ai.tool.name",
)
_DURATIONS = {"model": "gen_ai.client.operation.duration"}


def is_on(settings: Settings) -> bool:
    if not settings.enable_metrics or "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import metrics, trace

    providers = trace.get_tracer_provider(), metrics.get_meter_provider()
    return any(not type(p).__name__.lstrip("_").startswith(("Proxy", "NoOp")) for p in providers)


@cache
def _histogram(name: str, unit: str) -> Any:
    from opentelemetry import metrics

    return metrics.get_meter("waypost").create_histogram(name, unit)


def begin_trace(workflow: str, run: str) -> Object:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: Object = {}
    with span(True, "start", f"start {workflow}", {"waypost.workflow": workflow, "waypost.run.id": run}):
        TraceContextTextMapPropagator().inject(carrier)
    return carrier


def span(
    on: bool, kind: str, name: str, about: Object, trace: Object | None = None
) -> AbstractContextManager[Object]:
    """Yields `about`. What is added to it becomes attributes; an `error.type` marks the span as failed."""
    return _span(kind, name, about, trace) if on else nullcontext(about)


@contextmanager
def _span(kind: str, name: str, about: Object, parent: Object | None) -> Iterator[Object]:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    context = TraceContextTextMapPropagator().extract(parent) if parent else None
    began, tracer = time.monotonic(), trace.get_tracer("waypost")
    # An exception's text may quote a prompt.
    with tracer.start_as_current_span(
        name, context, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield about
        except Exception as error:
            about["error.type"] = getattr(error, "code", None) or type(error).__name__
            raise
        finally:
            current.set_attributes(about)
            if "error.type" in about:
                current.set_status(trace.StatusCode.ERROR)
            labels = {key: about[key] for key in (*_LABELS, "waypost.status", "error.type") if key in about}
            _histogram(_DURATIONS.get(kind, f"waypost.{kind}.duration"), "s").record(
                time.monotonic() - began, labels
            )
            for side in ("input", "output"):
                if (tokens := about.get(f"gen_ai.usage.{side}_tokens")) is not None:
                    _histogram("gen_ai.client.token.usage", "{token}").record(
                        tokens, {**labels, "gen_ai.token.type": side}
                    )
