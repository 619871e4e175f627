"""The Deployment, around a pod template that may be older than this release: see `memory`."""

from collections.abc import Mapping

from textgen_crds.service import TextGenService
from textgen_operator import names
from textgen_operator.children.common import child
from textgen_operator.objects import Kind, Manifest

# A download may take hours, and our own status says what a rollout waits for.
_NO_DEADLINE = 2**31 - 1


def deployment(
    service: TextGenService,
    template: Manifest,
    annotations: Mapping[str, str] | None = None,
    *,
    gives_way: bool = False,
) -> Manifest:
    rollout = service.spec.rollout
    unavailable = int(gives_way) if rollout.max_unavailable is None else rollout.max_unavailable
    spec = {
        "replicas": service.spec.replicas,
        "selector": {"matchLabels": names.selector_labels(service.metadata.name, names.SERVER)},
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": rollout.max_surge, "maxUnavailable": unavailable},
        },
        "revisionHistoryLimit": 2,
        "progressDeadlineSeconds": _NO_DEADLINE,
        "template": template,
    }
    return child(service, Kind.DEPLOYMENT, annotations=annotations) | {"spec": spec}
