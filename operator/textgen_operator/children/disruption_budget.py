"""The PodDisruptionBudget, which lets a drain take one replica at a time."""

from textgen_crds.service import Metadata
from textgen_operator.children.common import child
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_operator.observe.shape import Shape


def needs_budget(replicas: int, shape: Shape) -> bool:
    """With one replica, or with all of them held to one node, a budget would only block that node's drain for ever."""
    return replicas > 1 and not shape.one_node_claims


def disruption_budget(owner: Metadata, *, component: str = names.SERVER, name: str | None = None) -> Manifest:
    spec = {
        "selector": {"matchLabels": names.selector_labels(owner.label, component)},
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return child(owner, Kind.DISRUPTION_BUDGET, name=name, component=component) | {"spec": spec}


def group_budget(owner: Metadata, pods: int, *, component: str = names.SERVER, name: str | None = None) -> Manifest:
    """Lets one of `pods` ranks go. Its whole group then turns unready, so no other group's may until it is back.

    It sets minAvailable, since maxUnavailable would not count a group that has no pods at the moment.
    """
    ranks = {"key": names.COMPONENT_LABEL, "operator": "In", "values": [component, names.ranks_of(component)]}
    spec = {
        "selector": {"matchLabels": {names.SERVICE_LABEL: owner.name}, "matchExpressions": [ranks]},
        "minAvailable": pods - 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return child(owner, Kind.DISRUPTION_BUDGET, name=name, component=component) | {"spec": spec}
