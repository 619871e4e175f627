"""Prometheus metrics. Every label's values come from our own tables or from the config, never from a request."""

import time
from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest

from textgen_runtime.server.admission import Admission
from textgen_runtime.server.record import Record

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self, admission: Admission, ready: Callable[[], bool]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        # Without the default collectors, whose `process_*` would collide with the engine's.
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"textgen_{name}_total", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(f"textgen_{name}_seconds", meaning, buckets=_SECONDS, registry=registry)

        def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
            Gauge(f"textgen_{name}", meaning, registry=registry).set_function(read)

        self._requests = cache(counter("requests", "Requests, by how they ended", "route", "code", "preset").labels)
        self._stream_errors = counter("stream_errors", "Errors after a stream had opened with 200", "code")
        self._attempts = counter("attempts", "Attempts at a choice, retries included")
        self._violations = counter("constraint_violations", "Attempts that failed their check", "constraint")
        self._shortened = counter("shortened", "Answers brought to an early end to fit their token limit")
        tokens = counter("tokens", "Tokens in the usage of finished requests", "kind")
        self._prompt_tokens, self._completion_tokens = tokens.labels("prompt"), tokens.labels("completion")
        self._first_token = histogram("time_to_first_token", "From a streamed request to its first token")
        self._duration = histogram("request_duration", "From a request that reached the engine to its end")
        gauge("queue_depth", "Requests that wait for a place", lambda: admission.queued)
        gauge("requests_in_flight", "Requests that have a place", lambda: admission.in_flight)
        gauge("ready", "1 while the model is warm and takes traffic", ready)

    def observe(self, record: Record, status: int) -> None:
        self._requests(record.route, record.code, record.preset).inc()
        if status == 200 and record.code not in ("ok", "disconnected"):
            self._stream_errors.labels(record.code).inc()
        if record.attempts:
            self._attempts.inc(record.attempts)
        if record.ran_model:
            self._duration.observe(time.monotonic() - record.began)
        if record.violations:
            self._violations.labels(record.constraint or "arguments").inc(record.violations)
        if record.shortened:
            self._shortened.inc(record.shortened)
        if record.usage:
            self._prompt_tokens.inc(record.usage.prompt_tokens)
            self._completion_tokens.inc(record.usage.completion_tokens)
        if record.first_token is not None:
            self._first_token.observe(record.first_token - record.began)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)
