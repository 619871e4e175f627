"""Whether the Service selects the routers or the pods. It never moves to where a request would go unanswered."""

from typing import NamedTuple

from textgen_crds.status import Phase
from textgen_operator.findings import Finding, Severity
from textgen_operator.kube import names
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.pods import Pod
from textgen_runtime.protocol.pod import ADMIN_PORT, API_PORT

_CUT_OFF_SECONDS = 60  # DNS may hide a pod for 30, and a router trusts a pod of 0.1.0 only after 35.


class Entrance(NamedTuple):
    component: str
    finding: Finding | None = None
    again_in: float | None = None


def entrance(observed: Observed) -> Entrance:
    """While no router is ready, or one cannot reach the pods, those take the traffic themselves."""
    routers = [pod for pod in observed.routers if pod.ready]
    if not (observed.wants_routers and routers):
        awaits_a_pod = not observed.ready and bool(observed.controls.replicas or observed.asleep)
        return Entrance(names.ROUTER if observed.routes_traffic and awaits_a_pod else names.SERVER)

    blind = [pod for pod in routers if pod.router and not pod.router.ready_pods]
    if not (blind and observed.answering):
        return Entrance(names.ROUTER)
    seconds, router = max((_seconds_blind(observed, pod), pod.name) for pod in blind)
    if seconds >= _CUT_OFF_SECONDS:
        return Entrance(names.SERVER, _cut_off(router))
    return Entrance(names.ROUTER if observed.routes_traffic else names.SERVER, again_in=_CUT_OFF_SECONDS - seconds + 1)


def _seconds_blind(observed: Observed, router: Pod) -> float:
    """Returns for how long it has found no pod though one was ready."""
    assert router.router
    ages = (observed.seconds_since(pod.ready_since) for pod in observed.answering if pod.ready_since)
    return min(router.router.seconds_without_pods, max(ages, default=0))


def _cut_off(router: str) -> Finding:
    message = (
        f"the router {router} finds no pod, so requests go straight to the pods and the service does not sleep: "
        f"let the routers reach DNS, and ports {API_PORT} and {ADMIN_PORT} of the service's pods"
    )
    return Finding(Phase.READY, "RouterCutOff", message, Severity.FAILED)
