"""The metrics of each adapter. Its series go when it leaves the live config, which bounds their number."""

from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge

from textgen_runtime.server.record import Record


class AdapterMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        requests, tokens = "Requests for each adapter, by how they ended", "Tokens that the engine worked on for it"
        self._requests = Counter("textgen_adapter_requests_total", requests, ("adapter", "code"), registry=registry)
        self._tokens = Counter("textgen_adapter_tokens_total", tokens, ("adapter", "kind"), registry=registry)
        self._ready = Gauge("textgen_adapter_ready", "1 while the adapter is warm", ("adapter",), registry=registry)
        self._names: set[str] = set()

    def follow(self, listed: Collection[str], answering: Collection[str]) -> None:
        for gone in self._names.difference(listed):
            for metric in (self._requests, self._tokens, self._ready):
                metric.remove_by_labels({"adapter": gone})
        self._names = set(listed)
        for name in listed:
            self._ready.labels(name).set(name in answering)

    def observe(self, record: Record) -> None:
        if record.adapter in self._names:
            self._requests.labels(record.adapter, record.code).inc()
            self._tokens.labels(record.adapter, "prompt").inc(record.prompt_tokens)
            self._tokens.labels(record.adapter, "completion").inc(record.completion_tokens)
