"""What is recorded about each call: a log line, metrics and, for a traced request, a span."""

import time
from collections.abc import Iterable, Mapping

import structlog
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agents.telemetry import metrics
from delivery.state import Notification
from schemas.outcomes import Outcome

log = structlog.get_logger()
_tracer = trace.get_tracer("notify")
_propagator = TraceContextTextMapPropagator()


def record_calls(calls: Iterable[tuple[Notification, str, Outcome, float]]) -> None:
    """Each is a state, its provider, the outcome, and the seconds that it took."""
    write_line = log.info
    for state, provider, outcome, seconds in calls:
        request, kind = state.request, outcome.__struct_config__.tag
        fields = {
            "tenant": state.tenant,
            "channel": request.channel,
            "provider": provider,
            "outcome": kind,
            "template": request.template,
            "recipient": request.recipient,
            "duration_ms": int(seconds * 10_000) / 10,
            "idempotency_key": request.idempotency_key,
            "notification_id": state.id,
            "attempt": len(state.calls),
            "error": getattr(outcome, "code", None),
        }
        write_line("notify.send", **fields)
        metrics.attempts.counts[state.tenant, provider, kind] += 1
        metrics.call_seconds.observe(request.channel, seconds)
        if state.calls_started == state.run == 1:
            waited = state.calls[0].started_at - (request.send_at or request.requested_at)
            metrics.wait_seconds.observe(request.priority, waited.total_seconds())
        if request.traceparent:
            _record_span(request.traceparent, fields, seconds)


def _record_span(traceparent: str, fields: Mapping[str, object], seconds: float) -> None:
    span = _tracer.start_span(
        "notify.send",
        _propagator.extract({"traceparent": traceparent}),
        trace.SpanKind.CLIENT,
        {f"notify.{name}": str(value) for name, value in fields.items() if value is not None},
        start_time=time.time_ns() - int(seconds * 1e9),
    )
    if fields["error"]:
        span.set_status(trace.StatusCode.ERROR, str(fields["error"]))
    span.end()
