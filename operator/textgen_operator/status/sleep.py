"""The words for a service that sleeps, or is waking."""

from dataclasses import replace

from textgen_crds.status import Phase
from textgen_operator.findings import Finding, Severity
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Revision
from textgen_operator.observe.shape import request_of, store_volume_of
from textgen_operator.plan.planner import Plan
from textgen_runtime.config.waking import ephemeral_wake_cost

IDLE, WAKING = "Idle", "Waking"


def idle(observed: Observed, revision: Revision) -> Finding:
    if observed.scale and observed.scale.failure:
        message = f"asleep, and the next request tries again; its pods were failing with {observed.scale.failure}"
        return Finding(Phase.IDLE, "AsleepAfterFailure", message, Severity.HELD_UP)
    template, message = revision.pods.template, "asleep until a request comes"
    is_ephemeral = "emptyDir" in store_volume_of(template)
    if is_ephemeral and (cost := ephemeral_wake_cost(request_of(template).uri, revision.content.model.inspection)):
        message = f"{message}; {cost}"
    return Finding(Phase.IDLE, IDLE, message)


def waking(progress: Finding) -> Finding:
    """A pod that is held up is no fault for as long as the routers still wait for it."""
    return replace(progress, reason=WAKING, message=f"waking: {progress.message}", severity=Severity.NORMAL)


def holds_requests(observed: Observed, plan: Plan) -> bool:
    """Whether it has no pod because it sleeps or has just slept, and a request would be answered once it has one."""
    is_resting = observed.scale is not None and bool(observed.scale.slept_at or observed.scale.woken_at)
    has_router = observed.routes_traffic and any(pod.ready for pod in observed.routers)
    return is_resting and has_router and not plan.routes.unavailable
