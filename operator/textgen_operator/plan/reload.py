"""Getting a changed ConfigMap or Secret into running pods at once.

The kubelet refreshes a pod's volumes about every minute, and whenever the pod changes. So we change an annotation.
The operator may not read Secrets and cannot see one change; it takes a request with an unknown key as the sign of one.
"""

from collections.abc import Mapping

from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Ref, short_hash
from textgen_operator.kube.writes import Write
from textgen_operator.observe.observed import Observed
from textgen_operator.plan.progress import expected_digest, lags

RETRY_SECONDS = 5
"""The kubelet may see the pod change before it sees the ConfigMap change."""


def refreshes(observed: Observed, files: Mapping[str, str]) -> list[Write]:
    now, asked = int(observed.now.timestamp()), observed.resource.metadata.annotations.get(names.RELOAD)
    writes = []
    for pod in observed.servers:
        cause = short_hash([expected_digest(pod, files), asked, pod.runtime.unknown_keys if pod.runtime else 0])
        last_cause, _, last_time = pod.reload.partition("@")
        overdue = lags(pod, files) and (not last_time.isdigit() or now - int(last_time) >= RETRY_SECONDS)
        if pod.container(names.RUNTIME).running and (cause != last_cause or overdue):
            writes.append(Write.patch(Ref(Kind.POD, pod.name), {"annotations": {names.RELOAD: f"{cause}@{now}"}}))
    return writes
