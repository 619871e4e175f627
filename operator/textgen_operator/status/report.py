"""All that is told of a service after a plan."""

from typing import Generic, NamedTuple, TypeVar

from textgen_crds.status import Reported, Status
from textgen_operator.kube.objects import Manifest
from textgen_operator.observe.observed import Observed
from textgen_operator.plan.planner import Plan
from textgen_operator.plan.scaling import scaled
from textgen_operator.status.adapters import adapter_statuses, with_adapters
from textgen_operator.status.canary import assess_both_sides
from textgen_operator.status.conditions import status_of
from textgen_operator.status.events import events_of, scaling_events

_StatusT_co = TypeVar("_StatusT_co", bound=Reported, covariant=True)


class Report(NamedTuple, Generic[_StatusT_co]):
    status: _StatusT_co
    changed: bool
    events: list[Manifest]


def report(observed: Observed, plan: Plan) -> Report[Status]:
    scaling = scaling_events(observed, plan)
    observed = scaled(observed, plan.scale)
    adapters = adapter_statuses(observed, plan)
    assessment = with_adapters(assess_both_sides(observed, plan), adapters)
    status = status_of(observed, plan, assessment, adapters)
    changed = status.model_dump() != observed.resource.status.model_dump()
    return Report(status, changed, scaling + events_of(observed, plan, assessment, status))
