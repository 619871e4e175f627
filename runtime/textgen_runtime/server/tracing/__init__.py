"""OpenTelemetry traces. Unless the standard variables ask for them, the SDK is not even imported."""

import os
from typing import TYPE_CHECKING

from textgen_runtime.protocol.pod import ServerConfig

if TYPE_CHECKING:
    from textgen_runtime.server.tracing.spans import Tracer

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class TracingError(Exception):
    """An OTEL_ variable asks for what cannot be done. The message names it."""


def tracer_for(config: ServerConfig) -> "Tracer | None":
    usual = "otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none"
    exporters = {name.strip() for name in (os.environ.get("OTEL_TRACES_EXPORTER") or usual).lower().split(",")}
    if exporters == {"none"} or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    from textgen_runtime.server.tracing import export, spans

    return spans.Tracer(export.provider(sorted(exporters - {"none"}), config.served_name), config)
