"""Prometheus metrics. Every label's values come from our tables, the config or the Secret, never from a request."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest

from textgen_runtime.server import log
from textgen_runtime.server.adapter_metrics import AdapterMetrics
from textgen_runtime.server.admission import Admission
from textgen_runtime.server.record import Record

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_MOST_UNCOUNTED = 256
_MOST_KEYS = 256
_OTHER_KEYS = "(other)"  # no entry of a Secret can have this name


class Metrics:
    def __init__(self, admission: Admission, ready: Callable[[], bool], held_bytes: Callable[[], int]) -> None:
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
        self._answers = counter("answers", "Choices that were answered")
        self._cut = counter("cut", "Answers that ran into their token limit")
        self._shortened = counter("shortened", "Answers brought to an early end to fit their token limit")
        tokens = counter("tokens", "Tokens in the usage of finished requests", "kind")
        self._prompt_tokens, self._completion_tokens = tokens.labels("prompt"), tokens.labels("completion")
        self._key_requests = counter("key_requests", "Requests of each API key, by how they ended", "key", "code")
        self._key_tokens = counter("key_tokens", "Tokens that the engine worked on for each API key", "key", "kind")
        self._labelled_keys: set[str] = set()
        self._dropped_lines = counter("log_lines_dropped", "Log lines that were lost, as stdout was not being read")
        self._dropped_so_far = log.stdout.dropped
        # A metric takes a lock for each step, so those that every request moves catch up in batches, and when read.
        self._uncounted: defaultdict[Counter, int] = defaultdict(int)
        self._durations: list[float] = []
        self._first_token = histogram("time_to_first_token", "From a streamed request to its first token")
        self._duration = histogram("request_duration", "From a request that reached the engine to its end")
        self.adapters = AdapterMetrics(registry)
        gauge("queue_depth", "Requests that wait for a place", lambda: admission.queued)
        gauge("requests_in_flight", "Requests that have a place", lambda: admission.in_flight)
        gauge("ready", "1 while the model is warm and takes traffic", ready)
        gauge("memory_held_bytes", "Memory that is counted against requests under way and unread replies", held_bytes)

    def follow_keys(self, names: Sequence[str]) -> None:
        """A removed key keeps its series, so that its last tokens are scraped, until another needs the room."""
        new = [name for name in names if name not in self._labelled_keys]
        removed = self._labelled_keys.difference(names)
        for name in new:
            if len(self._labelled_keys) == _MOST_KEYS:
                if not removed:
                    return
                self._labelled_keys.remove(gone := removed.pop())
                self._key_requests.remove_by_labels({"key": gone})
                self._key_tokens.remove_by_labels({"key": gone})
            self._labelled_keys.add(name)
            for kind in ("prompt", "completion"):  # from 0, or `increase` would miss a key's first request
                self._key_tokens.labels(name, kind)

    def observe(self, record: Record, status: int) -> None:
        self._uncounted[self._requests(record.route, record.code, record.preset)] += 1
        if record.key:
            key = record.key if record.key in self._labelled_keys else _OTHER_KEYS
            self._key_requests.labels(key, record.code).inc()
            self._key_tokens.labels(key, "prompt").inc(record.prompt_tokens)
            self._key_tokens.labels(key, "completion").inc(record.completion_tokens)
        if record.adapter:
            self.adapters.observe(record)
        if status == 200 and record.code not in ("ok", "disconnected"):
            self._stream_errors.labels(record.code).inc()
        if record.attempts:
            self._uncounted[self._attempts] += record.attempts
        if record.ran_model:
            self._durations.append(time.monotonic() - record.began)
            if len(self._durations) > _MOST_UNCOUNTED:
                self._catch_up()
        if record.violations:
            self._violations.labels(record.constraint or "arguments").inc(record.violations)
        if record.answers:
            self._uncounted[self._answers] += record.answers
        if record.cut:
            self._cut.inc(record.cut)
        if record.shortened:
            self._shortened.inc(record.shortened)
        if record.usage:
            self._uncounted[self._prompt_tokens] += record.usage.prompt_tokens
            self._uncounted[self._completion_tokens] += record.usage.completion_tokens
        if record.first_token is not None:
            self._first_token.observe(record.first_token - record.began)

    def exposition(self) -> bytes:
        self._catch_up()
        dropped = log.stdout.dropped
        self._dropped_lines.inc(dropped - self._dropped_so_far)
        self._dropped_so_far = dropped
        return generate_latest(self._registry)

    def _catch_up(self) -> None:
        while self._uncounted:
            counter, amount = self._uncounted.popitem()
            counter.inc(amount)
        while self._durations:
            self._duration.observe(self._durations.pop())
