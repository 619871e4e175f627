"""The claims that a service uses: whether they can be used, and which of its own may go. Pure."""

from collections.abc import Iterable

from textgen_crds.service import TextGenService
from textgen_crds.status import Phase
from textgen_operator.diagnose import Finding, Severity
from textgen_operator.objects import Manifest, is_controlled_by, is_deleting
from textgen_operator.observed import Observed
from textgen_runtime.config.weights import claim_of


def named_claims(service: TextGenService) -> list[str]:
    """The existing claims that the spec names."""
    source = claim_of(service.spec.model.uri)
    return [name for name in (source and source.name, service.spec.storage.claim_name) if name]


def shared_claims(observed: Observed) -> set[str]:
    many = {"ReadWriteMany", "ReadOnlyMany"}
    return {name for name, claim in observed.claims.items() if many & set(claim["spec"].get("accessModes", []))}


def missing_claim(observed: Observed, service: TextGenService) -> Finding | None:
    for name in named_claims(service):
        if name not in observed.claims:
            message = f"there is no PersistentVolumeClaim {name} in this namespace: create it, or mend the name"
            return Finding(Phase.PENDING, "ClaimNotFound", message, Severity.FAILED)
    return None


def unbound_claim(observed: Observed, names: Iterable[str]) -> Finding | None:
    for name in names:
        if name in observed.claims and (said := observed.complaints.get(name)):
            if "no storage class is set" in said or ("storageclass" in said and "not found" in said):
                remedy = "set storage.storageClassName to one of kubectl get storageclass, or use type Ephemeral"
                return Finding(Phase.PENDING, "NoStorageClass", f"claim {name}: {said}: {remedy}", Severity.FAILED)
            remedy = "check that the class offers this storage.accessMode and storage.size"
            return Finding(Phase.PENDING, "VolumeNotProvisioned", f"claim {name}: {said}: {remedy}", Severity.HELD_UP)
    return None


def unused_claims(observed: Observed, current: str | None) -> list[Manifest]:
    """Ours, and mounted by no pod. A retained claim has no owner, and so is never among them."""
    mounted = {name for pod in observed.pods for name in pod.claims}
    return [
        claim
        for name, claim in observed.claims.items()
        if name != current
        and name not in mounted
        and is_controlled_by(claim, observed.metadata.uid)
        and not is_deleting(claim)
    ]
