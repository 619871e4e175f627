"""A group's StatefulSet, the headless Service by which its ranks find each other, and its NetworkPolicy."""

import copy
from collections.abc import Collection
from itertools import count

from textgen_crds.service import Metadata
from textgen_operator.children.common import child
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, short_hash
from textgen_operator.observe.groups import GroupRecord
from textgen_operator.observe.shape import shape_of, variant_of
from textgen_runtime.protocol.pod import ADMIN_PORT, API_PORT

KUEUE_PREFIX, _KUEUE_QUEUE = "kueue.x-k8s.io/", "kueue.x-k8s.io/queue-name"
_VOLCANO, _VOLCANO_MEMBERS = "volcano", "scheduling.volcano.sh/group-min-member"


def group_name(owner: Metadata, template: Manifest, component: str, taken: Collection[str]) -> str:
    """Returns a free name that begins with the template's label.

    It has at most 52 characters, since Kubernetes adds 11 to make a label's value of it.
    """
    variant = variant_of(template)
    candidates = (f"{owner.name}-{variant.template[:5]}-{short_hash([variant, component, n])[:5]}" for n in count())
    return next(name for name in candidates if name not in taken)


def is_gang_scheduled(template: Manifest) -> bool:
    return _KUEUE_QUEUE in template["metadata"]["labels"] or template["spec"].get("schedulerName") == _VOLCANO


def stateful_set(owner: Metadata, name: str, component: str, record: GroupRecord) -> Manifest:
    template, nodes = record.template, shape_of(record.template).nodes
    annotations = {names.GROUP_RECORD: record.dump()}
    # Volcano and Kueue read their settings from the owner of the pods.
    if template["spec"].get("schedulerName") == _VOLCANO:
        annotations[_VOLCANO_MEMBERS] = str(nodes)
    queue = {key: value for key, value in template["metadata"]["labels"].items() if key.startswith(KUEUE_PREFIX)}
    header = _child(owner, Kind.STATEFUL_SET, name, component, annotations)
    header["metadata"]["labels"] |= queue
    spec = {
        "replicas": nodes if record.started else 0,
        "selector": _members(name),
        "serviceName": name,
        "podManagementPolicy": "Parallel",
        # A change is a new group. Nor may a later release that words this object differently restart the ranks.
        "updateStrategy": {"type": "OnDelete"},
        "template": _ranks(owner, name, component, template),
    }
    return header | {"spec": spec}


def group_network(owner: Metadata, name: str, *, has_own_policy: bool) -> list[Manifest]:
    """Returns the NetworkPolicy and the Service, needed from before the first rank starts until the last has stopped.

    Ranks run what they are sent, on ports that they pick at random, so only the group may reach those. Policies add
    up: where the service `has_own_policy`, that one says who reaches our two ports.
    """
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {names.GROUP_LABEL: name}}
    ingress: list[Manifest] = [{"from": [{"podSelector": _members(name)}]}]
    if not has_own_policy:
        ingress.append({"ports": [{"port": port, "protocol": "TCP"} for port in (API_PORT, ADMIN_PORT)]})
    policy = {"podSelector": _members(name), "policyTypes": ["Ingress"], "ingress": ingress}
    return [
        _child(owner, Kind.NETWORK_POLICY, name, names.RANK) | {"spec": policy},
        _child(owner, Kind.SERVICE, name, names.RANK) | {"spec": service},
    ]


def _ranks(owner: Metadata, name: str, component: str, template: Manifest) -> Manifest:
    """All ranks have one template, so none has the label that brings traffic until the operator gives it to rank 0."""
    template = copy.deepcopy(template)
    template["metadata"]["labels"] |= {names.COMPONENT_LABEL: names.ranks_of(component), names.GROUP_LABEL: name}
    template["metadata"]["annotations"][names.LEADER] = f"{name}-0.{name}.{owner.namespace or 'default'}.svc"
    for spread in template["spec"].get("topologySpreadConstraints", []):
        if spread.get("labelSelector") == {"matchLabels": names.selector_labels(owner.name, names.SERVER)}:
            spread["labelSelector"] = _members(name)
    return template


def _child(
    owner: Metadata, kind: Kind, name: str, component: str, annotations: dict[str, str] | None = None
) -> Manifest:
    header = child(owner, kind, name=name, component=component, annotations=annotations)
    header["metadata"]["labels"][names.GROUP_LABEL] = name
    return header


def _members(name: str) -> Manifest:
    return {"matchLabels": {names.GROUP_LABEL: name}}
