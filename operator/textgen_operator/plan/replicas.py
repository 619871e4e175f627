"""The one way in which a template becomes pods: this template, so many replicas, at this pace."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from textgen_operator.children.deployment import Pace, deployment
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest
from textgen_operator.observe.observed import Observed


@dataclass(frozen=True, slots=True, kw_only=True)
class Replicas:
    template: Manifest
    count: int
    pace: Pace
    component: str = names.SERVER
    """The label by which a Service finds the pods that take this set's requests."""
    annotations: Mapping[str, str] = field(default_factory=dict)
    """What the set's Deployment is to remember."""


def running(observed: Observed, wanted: Replicas) -> list[Manifest]:
    """Returns the children that run these replicas."""
    owner = observed.resource.metadata
    return [deployment(owner, wanted.template, wanted.count, wanted.pace, wanted.annotations, wanted.component)]
