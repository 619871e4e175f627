"""Getting a changed ConfigMap or Secret into running pods at once. Pure.

The kubelet refreshes a pod's volumes about every minute, and whenever the pod changes. So we change an annotation.
The operator may not read Secrets and cannot see one change; it takes a request with an unknown key as the sign of one.
"""

from dataclasses import dataclass

from textgen_operator import names
from textgen_operator.names import RUNTIME
from textgen_operator.objects import short_hash
from textgen_operator.observed import Observed
from textgen_operator.pods import Pod

# The kubelet may see the pod change before it sees the ConfigMap change.
RETRY_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Touch:
    pod: str
    value: str


def lags(pod: Pod, digest: str) -> bool:
    """Known to have neither taken nor rejected this live config."""
    return pod.runtime is not None and digest not in (pod.runtime.config_digest, pod.runtime.rejected_digest)


def touches(observed: Observed, digest: str) -> list[Touch]:
    now = int(observed.now.timestamp())
    due = []
    for pod in observed.servers:
        unknown_keys = pod.runtime.unknown_keys if pod.runtime else 0
        cause = short_hash([digest, observed.metadata.annotations.get(names.RELOAD), unknown_keys])
        last_cause, _, last_time = pod.reload.partition("@")
        overdue = lags(pod, digest) and (not last_time.isdigit() or now - int(last_time) >= RETRY_SECONDS)
        if pod.container(RUNTIME).running and (cause != last_cause or overdue):
            due.append(Touch(pod.name, f"{cause}@{now}"))
    return due
