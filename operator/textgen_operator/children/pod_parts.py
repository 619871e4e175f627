"""What the serving pod, the Jobs' pods and the routers' have alike."""

from collections.abc import Iterable, Sequence

from textgen_crds.core import Resources
from textgen_operator.children.blueprint import Blueprint
from textgen_operator.children.common import labels, without_empty
from textgen_operator.children.volumes import CA_FILE, STORE_PATH, Volume, ca_bundle, pull_secrets
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest
from textgen_runtime.config import resources
from textgen_runtime.config.resolve import Resolved
from textgen_runtime.engines.accelerators import device_of
from textgen_runtime.protocol.pod import ADMIN_PORT
from textgen_runtime.protocol.weights import PULL_SECRETS_VARIABLE, fetch_command

USER = 65532
HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def pod_frame(design: Blueprint, component: str, volumes: Sequence[Volume]) -> Manifest:
    """Returns a pod template with these volumes and no containers yet."""
    resolved = design.resolved
    # The scheduler does not know that a ReadWriteOnce volume is taken by another node. It places a pod freely when the
    # only match of its affinity is the pod itself, and each later one beside it.
    together = {names.claim_label(each.claim): "" for each in volumes if each.claim and not design.is_shared(each)}
    terms = [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {key: ""}}} for key in together]
    spec = {
        "automountServiceAccountToken": False,
        # A Service named vllm would otherwise set VLLM_PORT, which the engine reads.
        "enableServiceLinks": False,
        "securityContext": _identity(design, volumes),
        "imagePullSecrets": [{"name": name} for name in resolved.defaults.image_pull_secrets],
        # Also on Jobs, which ask for no device: a cluster may have no other nodes.
        "tolerations": [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in _taints(resolved)],
        "affinity": {"podAffinity": {REQUIRED: terms}} if terms else {},
        "volumes": [volume.manifest() for volume in volumes],
    }
    return {
        "metadata": {"labels": labels(resolved.service.metadata, component) | together},
        "spec": without_empty(spec),
    }


def spread_over_nodes(owner: str, component: str) -> Manifest:
    return {
        "topologyKey": HOSTNAME,
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": names.selector_labels(owner, component)},
    }


def unprivileged(*, fixed_ids: bool) -> Manifest:
    """Returns a pod's securityContext."""
    ids = {"runAsUser": USER, "runAsGroup": USER} if fixed_ids else {}
    return {"runAsNonRoot": True, **ids, "seccompProfile": {"type": "RuntimeDefault"}}


def _identity(design: Blueprint, volumes: Sequence[Volume]) -> Manifest:
    fixed = design.resolved.defaults.fixed_ids
    security = unprivileged(fixed_ids=fixed)
    if design.store.volume.claim and design.store.volume in volumes:
        # At each start, a change of every file's group would make the store hash them all again.
        security |= ({"fsGroup": USER} if fixed else {}) | {"fsGroupChangePolicy": "OnRootMismatch"}
    return security


def _taints(resolved: Resolved) -> list[str]:
    """A node that offers its devices under another name, such as a MIG slice's, is still tainted under the vendor's."""
    accelerator = resolved.service.spec.accelerator
    vendors_name = device_of(accelerator.type, accelerator.arch).resource
    return list(dict.fromkeys(filter(None, [vendors_name, resolved.device.resource])))


def source_volumes(design: Blueprint) -> list[Volume]:
    """Returns what a step needs to reach the model's source."""
    return [volume for volume in (design.source, ca_bundle(design.resolved), pull_secrets(design.resolved)) if volume]


def confined() -> Manifest:
    return {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def own_container(resolved: Resolved, name: str, command: list[str], size: Resources) -> Manifest:
    """Returns a container of our image."""
    return {
        "name": name,
        "image": resolved.runtime_image,
        "imagePullPolicy": resolved.runtime_pull_policy,
        "command": literal(command),
        "resources": without_empty(size.model_dump()),
        "securityContext": confined() | {"readOnlyRootFilesystem": True},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def weights_container(design: Blueprint, name: str, command: list[str]) -> Manifest:
    """Returns the container of a step that talks to the model's source. No other container gets the credentials."""
    model = design.resolved.service.spec.model
    secret = model.credentials_secret_ref
    mounted = {"TEXTGEN_CA_BUNDLE": CA_FILE} if model.ca_bundle_ref else {}
    if logins := pull_secrets(design.resolved):
        mounted[PULL_SECRETS_VARIABLE] = logins.path
    env = [variable.model_dump(exclude_none=True) for variable in model.env if variable.name not in mounted]
    env += [{"name": name, "value": path} for name, path in mounted.items()]
    access = {
        "env": env,
        "envFrom": [{"secretRef": {"name": secret.name}}] if secret else [],
        "volumeMounts": [volume.mount() for volume in source_volumes(design)],
    }
    return own_container(design.resolved, name, command, resources.FETCH) | without_empty(access)


def fetch_container(design: Blueprint) -> Manifest:
    # It reports progress on the admin port, which nothing else holds yet.
    command = fetch_command(design.resolved.request, design.commit, STORE_PATH, ADMIN_PORT)
    container = weights_container(design, names.FETCH, command)
    container["volumeMounts"] = [*container.get("volumeMounts", []), design.store.volume.mount(writable=True)]
    if design.store.node_disk:
        container["resources"]["requests"]["ephemeral-storage"] = design.store.node_disk
    return container


def prepare_container(design: Blueprint) -> Manifest:
    """Returns the container that gives our user a node's cache folder, which the kubelet makes for root.

    It runs as root, so its image is the administrator's and never the spec's.
    """
    command = ["chown", f"{USER}:{USER}", STORE_PATH]
    container = own_container(design.resolved, names.PREPARE, command, resources.FETCH)
    as_root = {"runAsNonRoot": False, "runAsUser": 0, "capabilities": {"drop": ["ALL"], "add": ["CHOWN"]}}
    return container | {
        "image": design.resolved.defaults.runtime_image,
        "securityContext": container["securityContext"] | as_root,
        "volumeMounts": [design.store.volume.mount(writable=True)],
    }


def pod_field(path: str) -> Manifest:
    """Returns the source of a variable or a file that holds this field of the pod itself."""
    return {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}


def literal(texts: Iterable[str]) -> list[str]:
    """Escapes texts against the kubelet, which expands $(NAME) in commands and variables."""
    return [text.replace("$", "$$") for text in texts]
