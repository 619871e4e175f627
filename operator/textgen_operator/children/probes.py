"""How the kubelet reaches and probes our program, be it a model's runtime or a router."""

from textgen_operator.kube.objects import Manifest
from textgen_runtime.protocol.pod import ADMIN_PORT, API_PORT

_HUNG_GRACE_SECONDS = 5  # A hung process would otherwise be given the whole drain time to stop.
_START_SECONDS = 120  # On a node that is short of CPU, a program that was ended while it imports would never start.


def ports_and_probes() -> Manifest:
    return {
        "ports": [{"name": "http", "containerPort": API_PORT}, {"name": "admin", "containerPort": ADMIN_PORT}],
        "readinessProbe": ask_runtime("/readyz") | {"periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 3},
        "livenessProbe": ask_runtime("/healthz") | fatal_probe(period=10, failures=6, delay=_START_SECONDS),
    }


def ask_runtime(path: str) -> Manifest:
    # By number: a port's name is looked up only in the probed container.
    return {"httpGet": {"path": path, "port": ADMIN_PORT}}


def fatal_probe(*, period: int, failures: int, timeout: int = 15, delay: int = 0) -> Manifest:
    return {
        **({"initialDelaySeconds": delay} if delay else {}),
        "periodSeconds": period,
        "timeoutSeconds": timeout,
        "failureThreshold": failures,
        "terminationGracePeriodSeconds": _HUNG_GRACE_SECONDS,
    }
