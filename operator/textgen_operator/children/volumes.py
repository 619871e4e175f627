"""The volumes of our pods: the live config, those of the model's source, and the store that spec.storage asks for."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, short_hash
from textgen_operator.observe.revisions import ManagedClaim
from textgen_runtime.config.errors import SpecError
from textgen_runtime.config.resolve import Resolved
from textgen_runtime.protocol.weights import CLAIM_MOUNT, Inspection, claim_of, store_folder

STORE_PATH = "/var/lib/textgen/models"
LIVE_PATH = "/etc/textgen/live"
KEYS_PATH = "/etc/textgen/api-keys"
CA_FILE = "/etc/textgen/ca/ca.crt"
PULL_SECRETS_PATH = "/etc/textgen/pull-secrets"
_DOCKER_CONFIGS = (".dockerconfigjson", ".dockercfg")
_HEADROOM = 1.15  # for the file system's own needs, and the repair of a damaged shard


@dataclass(frozen=True, slots=True)
class Volume:
    name: str
    path: str
    source: Manifest

    @property
    def claim(self) -> str | None:
        name: str | None = self.source.get("persistentVolumeClaim", {}).get("claimName")
        return name

    def mount(self, *, writable: bool = False) -> Manifest:
        return {"name": self.name, "mountPath": self.path} | ({} if writable else {"readOnly": True})

    def manifest(self) -> Manifest:
        return {"name": self.name, **self.source}


@dataclass(frozen=True, slots=True, kw_only=True)
class Store:
    volume: Volume
    weights: str
    """The model's folder, as containers see it."""
    managed: ManagedClaim | None = None
    node_disk: str | None = None
    """What the scheduler should reserve of the node's disk."""
    shared: bool = False
    """Pods on any node can write it, so a Job can fill it before a device is taken."""

    def on_claim(self, name: str) -> "Store":
        """Returns the same store, with its managed claim under this name."""
        assert self.managed
        volume = replace(self.volume, source={"persistentVolumeClaim": {"claimName": name}})
        return replace(self, volume=volume, managed=self.managed.model_copy(update={"name": name}))


def source_claim(resolved: Resolved) -> Volume | None:
    """Returns the claim of a pvc:// model."""
    if not (claim := claim_of(resolved.request.uri)):
        return None
    return read_only_claim(names.SOURCE_VOLUME, str(CLAIM_MOUNT), claim.name)


def read_only_claim(name: str, path: str, claim: str) -> Volume:
    return Volume(name, path, {"persistentVolumeClaim": {"claimName": claim, "readOnly": True}})


def live_volume(config_map: str) -> Volume:
    """Returns the volume from which a runtime or a router reads the settings that change while it runs."""
    return Volume("live", LIVE_PATH, {"configMap": {"name": config_map}})


def ca_bundle(resolved: Resolved) -> Volume | None:
    if not (bundle := resolved.service.spec.model.ca_bundle_ref):
        return None
    folder, _, file = CA_FILE.rpartition("/")
    return Volume("ca", folder, {"configMap": {"name": bundle.name, "items": [{"key": bundle.key, "path": file}]}})


def pull_secrets(resolved: Resolved) -> Volume | None:
    return registry_logins(resolved) if resolved.service.spec.model.uri.startswith("oci://") else None


def registry_logins(resolved: Resolved) -> Volume | None:
    """Returns the logins for oci://: the model's own Secret, and then those with which the pod's images are pulled."""
    spec = resolved.service.spec
    overlay: Manifest = spec.pod_template.spec
    own = [spec.model.credentials_secret_ref.name] if spec.model.credentials_secret_ref else []
    secrets = [
        *own,
        *(each["name"] for each in overlay.get("imagePullSecrets", [])),
        *resolved.defaults.image_pull_secrets,
    ]
    # A Secret has one of the keys or neither. The kubelet too goes on without a pull secret that is missing.
    sources = [
        {
            "name": name,
            "optional": True,
            "items": [{"key": key, "path": f"{number:02}-{name[:200]}{key}.json"} for key in _DOCKER_CONFIGS],
        }
        for number, name in enumerate(dict.fromkeys(secrets))
    ]
    projected = {"projected": {"sources": [{"secret": source} for source in sources]}}
    return Volume("pull-secrets", PULL_SECRETS_PATH, projected) if sources else None


def store_of(resolved: Resolved, commit: str, inspection: Inspection | None, shared_claims: Collection[str]) -> Store:
    """`shared_claims` are the user's claims that can be mounted on many nodes."""
    owner, storage, request = resolved.service.metadata, resolved.service.spec.storage, resolved.request
    fetched, converted = (inspection.total_bytes, inspection.converted_bytes) if inspection else (0, 0)
    folder = str(store_folder(request, commit))
    weights = f"{STORE_PATH}/{folder}"
    claim = claim_of(request.uri)
    unpacking = (inspection.unpacking_bytes or 0) if inspection else 0
    needed = (converted if claim else fetched + unpacking + converted) * _HEADROOM

    def volume(source: Manifest) -> Volume:
        return Volume(names.STORE, STORE_PATH, source)

    if claim and not converted:
        if inspection and (storage.type != "Ephemeral" or storage.size):
            raise SpecError(f"spec.storage: {request.uri} is used in place, so nothing is stored: remove storage")
        return Store(volume=volume({"emptyDir": {}}), weights=str(claim.folder))

    if storage.type == "Ephemeral":
        disk = storage.size or f"{math.ceil(needed / 2**20)}Mi"
        limit = {"sizeLimit": storage.size} if storage.size else {}
        return Store(volume=volume({"emptyDir": limit}), weights=weights, node_disk=disk if needed else storage.size)

    if storage.type == "NodeCache":
        if not (root := resolved.defaults.node_cache.root):
            raise SpecError("spec.storage.type: NodeCache is off: an administrator may set the chart's nodeCache.root")
        if not resolved.defaults.fixed_ids:
            raise SpecError(
                "spec.storage.type: NodeCache needs root and a fixed user, which the chart's fixedIds rules out: "
                "use type Volume"
            )
        path = f"{root.rstrip('/')}/{owner.namespace or 'default'}"
        return Store(volume=volume({"hostPath": {"path": path, "type": "DirectoryOrCreate"}}), weights=weights)

    if name := storage.claim_name:
        source = {"persistentVolumeClaim": {"claimName": name}}
        return Store(volume=volume(source), weights=weights, shared=name in shared_claims)

    # Without the resource's UID, so that a service that is created again finds the claim that it retained.
    mode = storage.access_mode or "ReadWriteOnce"
    if (nodes := resolved.service.spec.accelerator.nodes) > 1 and mode != "ReadWriteMany":
        raise SpecError(
            f"spec.storage.accessMode: accelerator.nodes is {nodes}, but only one node at a time can mount a {mode} "
            "volume: set ReadWriteMany, or use type NodeCache or Ephemeral"
        )
    managed = ManagedClaim(
        name=f"{owner.name}-{short_hash([folder, storage.size, storage.storage_class_name, mode])}",
        size=storage.size or f"{max(1, math.ceil(needed / 2**30))}Gi",
        access_mode=mode,
        storage_class_name=storage.storage_class_name,
    )
    source = {"persistentVolumeClaim": {"claimName": managed.name}}
    return Store(volume=volume(source), weights=weights, managed=managed, shared=managed.shared)
