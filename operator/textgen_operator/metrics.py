"""The operator's Prometheus metrics: its reconciles, and the state of each service and gateway."""

from contextlib import suppress

from prometheus_client import Counter, Gauge, Histogram

from textgen_crds.gateway import GatewayStatus, ModelState
from textgen_crds.status import Phase, Status
from textgen_operator.kube.work_queue import Key
from textgen_operator.status.conditions import is_outage

RECONCILE_SECONDS = Histogram("textgen_operator_reconcile_duration_seconds", "How long a reconcile took")
RECONCILE_ERRORS = Counter("textgen_operator_reconcile_errors_total", "Reconciles that failed and are tried again")
LEADER = Gauge("textgen_operator_leader", "1 while this operator holds the Lease")

_SERVICE = ["namespace", "textgen_service"]
_PHASE = Gauge("textgen_service_phase", "1 for the phase that a service is in", [*_SERVICE, "phase"])
_WANTED = Gauge("textgen_service_wanted_replicas", "The replicas that the spec or the load asks for", _SERVICE)
_READY = Gauge("textgen_service_ready_replicas", "The pods that get traffic", _SERVICE)
_DOWN = Gauge("textgen_service_down", "1 while a service that has served answers no one", _SERVICE)

_GATEWAY = ["namespace", "textgen_gateway"]
_GATEWAY_WANTED = Gauge("textgen_gateway_wanted_replicas", "The pods that a gateway's spec asks for", _GATEWAY)
_GATEWAY_READY = Gauge("textgen_gateway_ready_replicas", "The pods of a gateway that get traffic", _GATEWAY)
_GATEWAY_MODELS = Gauge("textgen_gateway_models", "The names that its services claim, by state", [*_GATEWAY, "state"])


def record(key: Key, status: Status, wanted: int | None) -> None:
    for phase in Phase:
        _set(_PHASE, 1 if phase is status.phase else None, *key, phase)
    _set(_WANTED, wanted, *key)
    _set(_READY, status.ready_replicas, *key)
    _set(_DOWN, is_outage(status) if status.phase else None, *key)


def record_gateway(namespace: str, name: str, status: GatewayStatus | None, wanted: int | None) -> None:
    """Without a status, the gateway's series are removed."""
    _set(_GATEWAY_WANTED, wanted, namespace, name)
    _set(_GATEWAY_READY, status.ready_replicas if status else None, namespace, name)
    for state in ModelState:
        count = sum(each.state is state for each in status.models) if status else None
        _set(_GATEWAY_MODELS, count, namespace, name, state)


def forget(key: Key) -> None:
    record(key, Status(), None)


def forget_all() -> None:
    """Only the leader speaks of services, or a stale series would keep an alert firing."""
    for gauge in (_PHASE, _WANTED, _READY, _DOWN, _GATEWAY_WANTED, _GATEWAY_READY, _GATEWAY_MODELS):
        gauge.clear()


def _set(gauge: Gauge, value: float | None, *labels: str) -> None:
    """`None` removes the series."""
    if value is None:
        with suppress(KeyError):
            gauge.remove(*labels)
    else:
        gauge.labels(*labels).set(value)
