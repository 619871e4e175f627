"""The operator's own Prometheus metrics."""

from contextlib import suppress

from prometheus_client import Counter, Gauge, Histogram

from textgen_crds.status import Phase
from textgen_operator.work_queue import Key

RECONCILE_SECONDS = Histogram("textgen_operator_reconcile_duration_seconds", "How long a reconcile took")
RECONCILE_ERRORS = Counter("textgen_operator_reconcile_errors_total", "Reconciles that failed and are tried again")
API_REQUESTS = Counter("textgen_operator_api_requests_total", "Requests to the API server, watches aside", ["method"])
_PHASE = Gauge(
    "textgen_service_phase", "1 for the phase that a service is in", ["namespace", "textgen_service", "phase"]
)


def record_phase(key: Key, phase: Phase | None) -> None:
    """`None` for a service that is gone."""
    for each in Phase:
        if each is phase:
            _PHASE.labels(*key, each).set(1)
        else:
            with suppress(KeyError):
                _PHASE.remove(*key, each)
