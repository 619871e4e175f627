"""Having the least busy replicas go when there are to be fewer. The ReplicaSet would pick the newest."""

from textgen_operator.kube.objects import Kind, Ref
from textgen_operator.kube.writes import Write
from textgen_operator.observe.observed import Observed

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_FIRST_TO_GO = str(-(2**31) + 1)


def departures(observed: Observed) -> list[Write]:
    """Returns the marks on pods that must be there before the Deployment is told. Unready pods go first in any case."""
    wanted, ready = observed.controls.replicas, [pod for pod in observed.ready if not pod.group]
    if not (observed.deployment and 0 < wanted < observed.deployment.replicas):
        return []
    if any(pod.annotations.get(_DELETION_COST) not in (None, _FIRST_TO_GO) for pod in ready):  # The user has chosen.
        return []
    by_load = sorted(ready, key=lambda pod: pod.load)
    going = by_load[:-wanted] if len({pod.load for pod in ready}) > 1 else []
    return [
        Write.patch(Ref(Kind.POD, pod.name), {"annotations": {_DELETION_COST: _FIRST_TO_GO if pod in going else None}})
        for pod in ready
        if (pod in going) != (pod.annotations.get(_DELETION_COST) == _FIRST_TO_GO)
    ]
