"""The PodDisruptionBudget, for more than one replica. With one, it would only block every drain of a node."""

from textgen_crds.service import TextGenService
from textgen_operator import names
from textgen_operator.children.common import child
from textgen_operator.objects import Kind, Manifest


def disruption_budget(service: TextGenService) -> Manifest:
    spec = {
        "selector": {"matchLabels": names.selector_labels(service.metadata.name, names.SERVER)},
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return child(service, Kind.DISRUPTION_BUDGET) | {"spec": spec}
