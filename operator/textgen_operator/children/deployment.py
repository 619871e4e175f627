"""The Deployment, around a pod template that may be older than this release."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from textgen_crds.service import Metadata
from textgen_operator.children.common import child
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest

# A download may take hours, and our own status says what a rollout waits for.
_NO_DEADLINE = 2**31 - 1


class Pace(NamedTuple):
    """How many pods may be extra or missing during a rollout, as a count or a percentage."""

    max_surge: int | str
    max_unavailable: int | str

    def counts(self, replicas: int) -> tuple[int, int]:
        """Returns both as counts, rounded as a Deployment does."""
        surge, unavailable = pods_in(self.max_surge, replicas, math.ceil), pods_in(self.max_unavailable, replicas)
        return surge, unavailable if surge or unavailable else 1


def pods_in(amount: int | str, replicas: int, rounded: Callable[[float], int] = math.floor) -> int:
    return amount if isinstance(amount, int) else rounded(replicas * int(amount.removesuffix("%")) / 100)


def deployment(
    owner: Metadata,
    template: Manifest,
    replicas: int,
    pace: Pace,
    annotations: Mapping[str, str] | None = None,
    component: str = names.SERVER,
) -> Manifest:
    labels = template["metadata"]["labels"] | {names.COMPONENT_LABEL: component}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": names.selector_labels(owner.name, component)},
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": pace.max_surge, "maxUnavailable": pace.max_unavailable},
        },
        "revisionHistoryLimit": 2,
        "progressDeadlineSeconds": _NO_DEADLINE,
        "template": template | {"metadata": template["metadata"] | {"labels": labels}},
    }
    name = names.deployment_of(owner.name, component).name
    return child(owner, Kind.DEPLOYMENT, name=name, component=component, annotations=annotations) | {"spec": spec}


def paused(running: Manifest) -> Manifest:
    """Returns a Deployment that makes no pod of its template, and only scales the pods that it has, with none extra."""
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    return running | {"spec": running["spec"] | {"paused": True, "strategy": strategy}}
