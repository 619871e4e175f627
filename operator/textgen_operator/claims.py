"""The claims that a service uses: whether they can be used, and which of its own may go. Pure."""

from collections.abc import Iterable

from textgen_crds.service import TextGenService
from textgen_crds.status import Phase
from textgen_operator.diagnose import Finding, Severity
from textgen_operator.objects import Manifest, is_controlled_by, is_deleting, name_of
from textgen_operator.observed import Observed
from textgen_operator.store import ManagedClaim
from textgen_runtime.protocol.weights import claim_of


def named_claims(service: TextGenService) -> list[str]:
    """The existing claims that the spec names."""
    source = claim_of(service.spec.model.uri)
    return [name for name in (source and source.name, service.spec.storage.claim_name) if name]


def shared_claims(observed: Observed) -> set[str]:
    many = {"ReadWriteMany", "ReadOnlyMany"}
    return {name for name, claim in observed.claims.items() if many & set(claim["spec"].get("accessModes", []))}


def _is_going(observed: Observed, name: str) -> bool:
    """A deleted claim stays for as long as a pod mounts it, and no new pod can."""
    return name in observed.claims and is_deleting(observed.claims[name])


def is_lost(observed: Observed, claim: ManagedClaim) -> bool:
    """Made again under its name, a shared claim would be filled by pods that hold devices, and not by a Job."""
    return _is_going(observed, claim.name) or (claim.shared and claim.name not in observed.claims)


def usable_name(observed: Observed, name: str, in_use: ManagedClaim | None) -> str:
    """For a managed claim. A second name takes turns with the first, so that pods can move off one that is lost."""
    lost = in_use.name if in_use and is_lost(observed, in_use) else None
    free = [each for each in (name, f"{name}-2") if each != lost and not _is_going(observed, each)]
    return max(free, key=lambda each: each in observed.claims, default=name)


def missing_claim(observed: Observed, service: TextGenService) -> Finding | None:
    for name in named_claims(service):
        if name not in observed.claims:
            message = f"there is no PersistentVolumeClaim {name} in this namespace: create it, or mend the name"
            return Finding(Phase.PENDING, "ClaimNotFound", message, Severity.FAILED)
        if _is_going(observed, name):
            remedy = "name another, or scale all that mounts it to 0 and create it again"
            message = f"the PersistentVolumeClaim {name} is being deleted, so no new pod can mount it: {remedy}"
            return Finding(Phase.PENDING, "ClaimDeleted", message, Severity.FAILED)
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


def claims_to_release(observed: Observed, service: TextGenService) -> list[Manifest]:
    """Ours so far, and now the user's: retained, or named in the spec. Earlier models' claims count too."""
    named = named_claims(service)
    return [claim for name, claim in _owned(observed).items() if service.spec.storage.retain or name in named]


def unused_claims(observed: Observed, service: TextGenService, current: str | None) -> list[Manifest]:
    """Ours to keep or delete, and mounted by no pod."""
    needed = {current, *(name for pod in observed.pods for name in pod.claims)}
    needed.update(map(name_of, claims_to_release(observed, service)))
    return [claim for name, claim in _owned(observed).items() if name not in needed]


def _owned(observed: Observed) -> dict[str, Manifest]:
    uid = observed.metadata.uid
    return {
        name: claim
        for name, claim in observed.claims.items()
        if is_controlled_by(claim, uid) and not is_deleting(claim)
    }
