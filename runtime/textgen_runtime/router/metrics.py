"""The router's Prometheus metrics. No label's value comes from a request."""

from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest

_HOLD_SECONDS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        requests = Counter(
            "textgen_router_requests_total",
            "Requests, by the revision that answered, the HTTP status, and what the router made of them",
            ("revision", "status", "code"),
            registry=registry,
        )
        self._requests = cache(requests.labels)
        self.retries = Counter("textgen_router_retries_total", "Requests tried on a second pod", registry=registry)
        self.hold_seconds = Histogram(
            "textgen_router_hold_seconds",
            "How long requests waited for a pod",
            buckets=_HOLD_SECONDS,
            registry=registry,
        )

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"textgen_router_{name}", meaning, registry=self.registry).set_function(read)

    def count(self, revision: str, status: int, code: str) -> None:
        self._requests(revision, status, code).inc()

    def exposition(self) -> bytes:
        return generate_latest(self.registry)
