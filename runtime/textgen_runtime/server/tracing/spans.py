"""A span for each request and one within it for each attempt, named as in OpenTelemetry's GenAI conventions.

Every attribute is a number, or comes from our own tables or the config. None holds a prompt, a reply or a key.
"""

import threading

from opentelemetry import propagate
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Span, SpanKind, StatusCode, format_trace_id, set_span_in_context

from textgen_runtime.http.client import passed_on
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.protocol.pod import ServerConfig
from textgen_runtime.server.record import Attempt, Record
from textgen_runtime.server.request import Settings

_CLOSE_SECONDS = 2
_METHODS = {"GET", "HEAD", "POST", "OPTIONS"}
_OPERATIONS = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "chat",
    "/v1/messages": "chat",
    "/v1/completions": "text_completion",
    "/v1/text-generation": "text_completion",
    "/generate": "text_completion",
    "/v1/embeddings": "embeddings",
}
_SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")


class Tracer:
    def __init__(self, provider: TracerProvider, config: ServerConfig) -> None:
        self._provider = provider
        self.sdk = provider.get_tracer("textgen")
        self.model = config.served_name
        self.engine = config.engine

    def begin(self, exchange: Exchange, record: Record) -> "RequestTrace":
        return RequestTrace(self, exchange, record)

    def close(self) -> None:
        """Blocks briefly, to send the last spans."""
        last = threading.Thread(target=self._provider.shutdown, daemon=True)
        last.start()
        last.join(_CLOSE_SECONDS)


class RequestTrace:
    def __init__(self, tracer: Tracer, exchange: Exchange, record: Record) -> None:
        self._tracer = tracer
        self._finish_reasons: list[str] = []
        self._operation = _OPERATIONS.get(record.route)
        self._gen_ai: dict[str, str | float] = {}
        if self._operation:
            self._gen_ai = {
                "gen_ai.operation.name": self._operation,
                "gen_ai.provider.name": tracer.engine,
                "gen_ai.request.model": tracer.model,
            }
        method = exchange.method if exchange.method in _METHODS else "_OTHER"
        given = {name.decode("latin-1"): value.decode("latin-1") for name, value in exchange.headers.items()}
        self._span = tracer.sdk.start_span(
            f"{method} {record.route}",
            propagate.extract(given),
            SpanKind.SERVER,
            {"http.request.method": method, "http.route": record.route, "textgen.request.id": record.id},
        )
        self.id = format_trace_id(self._span.get_span_context().trace_id)

    def pass_on(self) -> None:
        """The running task's calls to the engine become children of the request's span."""
        passed_on.set(_header_lines(self._span))

    def describe(self, settings: Settings, n: int) -> None:
        for name in _SETTINGS:
            if (value := getattr(settings, name)) is not None:
                self._gen_ai[f"gen_ai.request.{name}"] = value
        if n > 1:
            self._span.set_attribute("gen_ai.request.choice.count", n)

    def begin_attempt(self) -> "AttemptSpan":
        name = f"{self._operation or 'generate'} {self._tracer.model}"
        span = self._tracer.sdk.start_span(name, set_span_in_context(self._span), SpanKind.CLIENT, self._gen_ai)
        return AttemptSpan(span, self._finish_reasons)

    def end(self, record: Record, status: int) -> None:
        span = self._span
        ours = {"key": record.key, "preset": record.preset, "adapter": record.adapter, "constraint": record.constraint}
        span.set_attributes({f"textgen.{name}": value for name, value in ours.items() if value})
        span.set_attributes({**self._gen_ai, "http.response.status_code": status})
        if record.ran_model:
            span.set_attributes({"textgen.attempts": record.attempts, "textgen.queue.seconds": record.queue_seconds})
            _set_outcome(span, record.prompt_tokens, record.completion_tokens, self._finish_reasons)
        if record.code != "ok":
            span.set_attribute("error.type", record.code)
            if not 400 <= status < 500 and record.code != "disconnected":  # those are the client's doing
                span.set_status(StatusCode.ERROR)
        span.end()


class AttemptSpan:
    def __init__(self, span: Span, finish_reasons: list[str]) -> None:
        self._span = span
        self._finish_reasons = finish_reasons
        self._outer = passed_on.set(_header_lines(span))

    def end(self, attempt: Attempt, failure: str | None) -> None:
        passed_on.reset(self._outer)
        span, reasons = self._span, [attempt.finish_reason] if attempt.finish_reason else []
        self._finish_reasons += reasons
        span.set_attributes({"textgen.attempt": attempt.number, "textgen.choice": attempt.index})
        _set_outcome(span, attempt.usage.prompt_tokens, attempt.usage.completion_tokens, reasons)
        if failure:
            span.set_attribute("error.type", failure)
            span.set_status(StatusCode.ERROR)
        span.end()


def _set_outcome(span: Span, prompt_tokens: int, completion_tokens: int, finish_reasons: list[str]) -> None:
    span.set_attributes({"gen_ai.usage.input_tokens": prompt_tokens, "gen_ai.usage.output_tokens": completion_tokens})
    if finish_reasons:
        span.set_attribute("gen_ai.response.finish_reasons", finish_reasons)


def _header_lines(span: Span) -> bytes:
    fields: dict[str, str] = {}
    propagate.inject(fields, set_span_in_context(span))
    return "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value.isprintable()).encode()
