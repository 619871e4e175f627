"""Getting a changed ConfigMap or Secret into running pods at once.

The kubelet refreshes a pod's volumes about every minute, and whenever the pod changes. So we change an annotation.
The operator may not read Secrets and cannot see one change; it takes a request with an unknown key as the sign of one.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Ref, short_hash
from textgen_operator.kube.writes import Write
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.pods import Pod
from textgen_operator.plan.progress import expected_digest, lags

# The kubelet may see the pod change before it sees the ConfigMap change, so a pod that lags is changed again.
_RETRY_SECONDS = 5
_MOST_TRIES = 6


class Refreshes(NamedTuple):
    writes: list[Write]
    again_in: float | None


class _Reader(NamedTuple):
    pod: Pod
    digest: str | None
    """Of the config that it should have."""
    unknown_keys: int
    lags: bool


def refreshes(observed: Observed, files: Mapping[str, str]) -> Refreshes:
    """Every rank of a group reads the config, for its adapters. Only rank 0 says which one it has."""
    readers = (
        _Reader(rank, expected_digest(pod, files), rank.runtime.unknown_keys if rank.runtime else 0, lags(pod, files))
        for pod in (*observed.servers, *observed.canaries)
        for rank in pod.ranks or (pod,)
    )
    return _refreshes(readers, observed.now, observed.resource.reload)


def router_refreshes(routers: Iterable[Pod], digest: str, now: datetime, asked: str | None = None) -> Refreshes:
    """`digest` is of the config that they should have, and `asked` the value of the user's reload annotation."""
    readers = (
        _Reader(pod, digest, pod.router.unknown_keys, pod.router.config_digest != digest)
        if pod.router
        else _Reader(pod, digest, 0, lags=False)
        for pod in routers
    )
    return _refreshes(readers, now, asked)


def _refreshes(readers: Iterable[_Reader], moment: datetime, asked: str | None) -> Refreshes:
    now = int(moment.timestamp())
    writes, again_in = [], None
    for pod, digest, unknown_keys, is_behind in readers:
        if not pod.container(names.RUNTIME).running:
            continue
        cause = short_hash([digest, asked, unknown_keys])
        tries, tried_at = _tries(pod.reload, cause)
        retrying = is_behind and tries < _MOST_TRIES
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
