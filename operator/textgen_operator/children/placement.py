"""Keeping a Job that needs no device out of its service's node pool.

With the pool's selector it would wait for a node with devices, and an autoscaler would start one for it. A preference
would not do either: Karpenter starts nodes to meet those too.
"""

import re
from collections.abc import Collection

from textgen_crds.service import Metadata
from textgen_operator.children.pod_parts import HOSTNAME, REQUIRED
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest
from textgen_runtime.config.defaults import Jobs

# They say where the images can run, where data may be and which nodes are trusted, and nothing of devices.
_KEPT_LABELS = re.compile(r"kubernetes\.io/(arch|os)|(topology|([^/]+\.)?node-restriction)\.kubernetes\.io/.+")
PORTABLE_VOLUMES = {"name", "configMap", "secret", "projected", "downwardAPI", "emptyDir"}
"""The fields of a volume that any node can mount."""


def off_the_pool(template: Manifest, jobs: Jobs, shared_claims: Collection[str]) -> Manifest:
    """Returns the template with the chart's selector for Jobs in place of the pool's.

    A Job stays in the pool if it mounts what may be out of reach elsewhere, or would be bound where it first runs.
    It keeps its tolerations in any case, since a cluster may have no other nodes.
    """
    spec = template["spec"]
    if not all(_is_portable(volume, shared_claims) for volume in spec.get("volumes", [])):
        return template
    selector = {key: value for key, value in spec.get("nodeSelector", {}).items() if _is_kept(key)} | jobs.node_selector
    affinity = {kind: rules for kind, rules in spec.get("affinity", {}).items() if kind != "nodeAffinity"}
    if terms := _kept_terms(spec.get("affinity", {}).get("nodeAffinity", {})):
        affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
    placed = spec | {"nodeSelector": selector, "affinity": affinity}
    return template | {"spec": {field: value for field, value in placed.items() if value != {}}}


def on_node(node: str) -> Manifest:
    """Returns the affinity that holds a pod to this node."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


def with_node_label(affinity: Manifest, label: str) -> Manifest:
    """Returns the affinity, narrowed to the nodes that have this label."""
    nodes, exists = affinity.get("nodeAffinity", {}), {"key": label, "operator": "Exists"}
    terms = nodes.get(REQUIRED, {}).get("nodeSelectorTerms") or [{}]
    narrowed = [term | {"matchExpressions": [*term.get("matchExpressions", []), exists]} for term in terms]
    return affinity | {"nodeAffinity": nodes | {REQUIRED: {"nodeSelectorTerms": narrowed}}}


def beside_servers(owner: Metadata) -> Manifest:
    """Returns the affinity that prefers the serving pods' nodes, since a new pod will most likely take one of them."""
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": names.selector_labels(owner.name, names.SERVER)}}
    return {
        "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]}
    }


def _is_portable(volume: Manifest, shared_claims: Collection[str]) -> bool:
    if claim := volume.get("persistentVolumeClaim"):
        return claim["claimName"] in shared_claims
    return volume.keys() <= PORTABLE_VOLUMES


def _is_kept(label: str) -> bool:
    return _KEPT_LABELS.fullmatch(label) is not None


def _kept_terms(node_affinity: Manifest) -> list[Manifest]:
    """Terms are alternatives, so one that is left with no condition allows every node."""
    terms = node_affinity.get(REQUIRED, {}).get("nodeSelectorTerms", [])
    kept = [[each for each in term.get("matchExpressions", []) if _is_kept(each["key"])] for term in terms]
    return [{"matchExpressions": conditions} for conditions in kept] if all(kept) else []
