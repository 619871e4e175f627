"""The metadata of every child."""

from collections.abc import Mapping

from textgen_crds.service import TextGenService
from textgen_operator import names
from textgen_operator.objects import Kind, Manifest


def labels(service: TextGenService, component: str) -> dict[str, str]:
    return {
        **names.selector_labels(service.metadata.name, component),
        "app.kubernetes.io/name": "textgen",
        "app.kubernetes.io/managed-by": names.MANAGER,
    }


def child(
    service: TextGenService,
    kind: Kind,
    *,
    name: str | None = None,
    component: str = names.SERVER,
    annotations: Mapping[str, str] | None = None,
    owned: bool = True,
) -> Manifest:
    owner = service.metadata
    # Without blockOwnerDeletion, which some clusters grant only with a right to the owner's finalizers.
    reference = {**Kind.TEXTGEN_SERVICE.header, "name": owner.name, "uid": owner.uid, "controller": True}
    metadata = {
        "name": name or names.child_names(owner.name)[kind],
        "namespace": owner.namespace,
        "labels": labels(service, component),
        "annotations": dict(annotations or {}),
        "ownerReferences": [reference] if owner.uid and owned else [],
    }
    return {**kind.header, "metadata": without_empty(metadata)}


def without_empty(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if value not in (None, [], {})}
