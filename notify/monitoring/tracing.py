"""Exporting spans over OTLP/HTTP, when the standard OTEL_* variables name a collector."""

import os

from schemas.errors import NotifyError

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def configure_tracing(labels: dict[str, str]) -> None:
    """The SDK reads the other variables itself, and flushes when the process ends."""
    if not any(map(os.environ.get, _ENDPOINTS)) or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise NotifyError(
            "An OTLP endpoint is set, but the exporter is not installed.",
            "Install notify-stream[otel], or set OTEL_TRACES_EXPORTER=none.",
        ) from None
    ours = {"service.name": "notify", **{f"notify.{name}": v for name, v in labels.items()}}
    provider = TracerProvider(resource=Resource.create(ours).merge(OTELResourceDetector().detect()))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
