"""What all children, and all their pods, have alike."""

from collections.abc import Iterable, Mapping

from textgen_crds.core import Resources
from textgen_crds.service import TextGenService
from textgen_operator import names
from textgen_operator.objects import Kind, Manifest
from textgen_runtime.config import resources
from textgen_runtime.config.resolve import Resolved

USER = 65532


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
) -> Manifest:
    owner = service.metadata
    # Without blockOwnerDeletion, which some clusters grant only with a right to the owner's finalizers.
    reference = {**Kind.TEXTGEN_SERVICE.header, "name": owner.name, "uid": owner.uid, "controller": True}
    metadata = {
        "name": name or names.child_names(owner.name)[kind],
        "namespace": owner.namespace,
        "labels": labels(service, component),
        "annotations": dict(annotations or {}),
        "ownerReferences": [reference] if owner.uid else [],
    }
    return {**kind.header, "metadata": without_empty(metadata)}


def pod_basics() -> Manifest:
    return {
        "automountServiceAccountToken": False,
        # A Service named vllm would otherwise set VLLM_PORT, which the engine reads.
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER,
            "runAsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def confined() -> Manifest:
    return {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def own_container(resolved: Resolved, name: str, command: list[str], size: Resources) -> Manifest:
    """A container of our image."""
    return {
        "name": name,
        "image": resolved.runtime_image,
        "imagePullPolicy": resolved.runtime_pull_policy,
        "command": literal(command),
        "resources": without_empty(size.model_dump()),
        "securityContext": confined() | {"readOnlyRootFilesystem": True},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def weights_container(resolved: Resolved, name: str, command: list[str]) -> Manifest:
    """A step that talks to the model's source. No other container gets the credentials."""
    model = resolved.service.spec.model
    secret = model.credentials_secret_ref
    access = {
        "env": [variable.model_dump(exclude_none=True) for variable in model.env],
        "envFrom": [{"secretRef": {"name": secret.name}}] if secret else [],
    }
    return own_container(resolved, name, command, resources.FETCH) | without_empty(access)


def literal(texts: Iterable[str]) -> list[str]:
    """Escaped against the kubelet, which expands $(NAME) in commands and variables."""
    return [text.replace("$", "$$") for text in texts]


def without_empty(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if value not in (None, [], {})}
