"""Getting a changed ConfigMap or Secret into running pods at once.

The kubelet refreshes a pod's volumes about every minute, and whenever the pod changes. So we change an annotation.
The operator may not read Secrets and cannot see one change; it takes a request with an unknown key as the sign of one.
"""

from collections.abc import Mapping
from typing import NamedTuple

from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Ref, short_hash
from textgen_operator.kube.writes import Write
from textgen_operator.observe.observed import Observed
from textgen_operator.plan.progress import expected_digest, lags

# The kubelet may see the pod change before it sees the ConfigMap change, so a pod that lags is changed again.
_RETRY_SECONDS = 5
_MOST_TRIES = 6


class Refreshes(NamedTuple):
    writes: list[Write]
    again_in: float | None


def refreshes(observed: Observed, files: Mapping[str, str]) -> Refreshes:
    now, asked = int(observed.now.timestamp()), observed.resource.metadata.annotations.get(names.RELOAD)
    writes, again_in = [], None
    for pod in (*observed.servers, *observed.canaries):
        if not pod.container(names.RUNTIME).running:
            continue
        cause = short_hash([expected_digest(pod, files), asked, pod.runtime.unknown_keys if pod.runtime else 0])
        tries, tried_at = _tries(pod.reload, cause)
        retrying = lags(pod, files) and tries < _MOST_TRIES
        if not tries or (retrying and now - tried_at >= _RETRY_SECONDS):
            annotations = {names.RELOAD: f"{cause}@{now}@{tries + 1}"}
            writes.append(Write.patch(Ref(Kind.POD, pod.name), {"annotations": annotations}))
        if retrying:
            again_in = _RETRY_SECONDS
    return Refreshes(writes, again_in)


def _tries(annotation: str, cause: str) -> tuple[int, int]:
    """Returns how often the pod has been changed for this cause, and when it last was."""
    match annotation.split("@"):
        case [last_cause, time, count] if last_cause == cause and time.isdigit() and count.isdigit():
            return int(count), int(time)
    return 0, 0
