"""The metadata of every child."""

from collections.abc import Mapping

from textgen_crds.service import API_VERSION, Metadata
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest


def labels(owner: Metadata, component: str) -> dict[str, str]:
    return {
        **names.selector_labels(owner.label, component),
        "app.kubernetes.io/name": "textgen",
        names.MANAGER_LABEL: names.MANAGER,
    }


def child(
    owner: Metadata,
    kind: Kind,
    *,
    name: str | None = None,
    component: str = names.SERVER,
    annotations: Mapping[str, str] | None = None,
    owned: bool = True,
) -> Manifest:
    # Without blockOwnerDeletion, which some clusters grant only with a right to the owner's finalizers.
    reference = {
        "apiVersion": API_VERSION,
        "kind": owner.kind,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
    }
    metadata = {
        "name": name or names.fixed_child(owner.name, kind).name,
        "namespace": owner.namespace,
        "labels": labels(owner, component),
        "annotations": dict(annotations or {}),
        "ownerReferences": [reference] if owner.uid and owned else [],
    }
    return {**kind.header, "metadata": without_empty(metadata)}


def without_empty(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if value not in (None, [], {})}
