"""All that is told of a service after a plan."""

from typing import NamedTuple

from textgen_crds.status import Status
from textgen_operator.kube.objects import Manifest
from textgen_operator.observe.observed import Observed
from textgen_operator.plan.planner import Plan
from textgen_operator.plan.scaling import scaled
from textgen_operator.status.adapters import adapter_statuses, with_adapters
from textgen_operator.status.canary import assess_both_sides
from textgen_operator.status.conditions import status_of
from textgen_operator.status.events import events_of, scaling_events


class Report(NamedTuple):
    status: Status
    changed: bool
    events: list[Manifest]


def report(observed: Observed, plan: Plan) -> Report:
    scaling = scaling_events(observed, plan)
    observed = scaled(observed, plan.scale)
    adapters = adapter_statuses(observed, plan)
    assessment = with_adapters(assess_both_sides(observed, plan), adapters)
    status = _with_context(status_of(observed, plan, assessment), observed, plan)
    status = status.model_copy(update={"adapters": adapters})
    changed = status.model_dump() != observed.resource.status.model_dump()
    return Report(status, changed, scaling + events_of(observed, plan, assessment, status))


def _with_context(status: Status, observed: Observed, plan: Plan) -> Status:
    """Pods on different devices may fit different contexts, and a caller can count only on the shortest."""
    serving = plan.history.serving
    pods = [pod for pod in observed.ready if not serving or pod.template == serving.label]
    length = min((pod.runtime.context_length for pod in pods if pod.runtime and pod.runtime.context_length), default=0)
    if not status.resolved or not length:
        return status
    return status.model_copy(update={"resolved": status.resolved.model_copy(update={"context_length": length})})
