"""All that is told of a service after a plan."""

from typing import NamedTuple

from textgen_crds.status import Status
from textgen_operator.kube.objects import Manifest
from textgen_operator.observe.observed import Observed
from textgen_operator.plan.planner import Plan
from textgen_operator.status.assessment import assess
from textgen_operator.status.conditions import status_of
from textgen_operator.status.events import events_of


class Report(NamedTuple):
    status: Status
    changed: bool
    events: list[Manifest]


def report(observed: Observed, plan: Plan) -> Report:
    assessment = assess(observed, plan)
    status = status_of(observed, plan, assessment)
    changed = status.model_dump() != observed.resource.status.model_dump()
    return Report(status, changed, events_of(observed, plan, assessment, status))
