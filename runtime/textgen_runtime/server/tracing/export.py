"""Sets the SDK up. It reads the endpoint, headers, sampler, resource and batch sizes from its own variables."""

import logging
import os
from importlib.metadata import entry_points

from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from textgen_runtime.server.tracing import TracingError

_PROTOCOL_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
# These quote a caller's malformed headers.
_QUOTING_LOGGERS = ("opentelemetry.baggage", "opentelemetry.trace.span", "opentelemetry.util.re")
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def provider(exporters: list[str], service: str) -> TracerProvider:
    for name in _QUOTING_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    # At exit it would wait for a collector that may be down. `Tracer.close` waits only briefly.
    made = TracerProvider(resource=Resource.create({} if named else {SERVICE_NAME: service}), shutdown_on_exit=False)
    for name in exporters:
        made.add_span_processor(BatchSpanProcessor(_exporter(_otlp() if name == "otlp" else name)))
    return made


def _otlp() -> str:
    for variable in _PROTOCOL_VARIABLES:
        if protocol := os.environ.get(variable, "").strip():
            if protocol not in _OTLP_EXPORTERS:
                raise TracingError(f"{variable} is {protocol!r}: use {' or '.join(_OTLP_EXPORTERS)}")
            return _OTLP_EXPORTERS[protocol]
    return _OTLP_EXPORTERS["http/protobuf"]


def _exporter(name: str) -> SpanExporter:
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    raise TracingError(f"OTEL_TRACES_EXPORTER names {name!r}, which is not installed: use otlp, console or none")
