"""The claims that a service uses: whether they can be used, and which of its own it keeps, releases and deletes."""

from collections.abc import Iterable

from textgen_crds.status import Phase, RevisionState
from textgen_operator.children.claim import claim
from textgen_operator.findings import Finding, Severity
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, Ref
from textgen_operator.kube.writes import Verb, Write
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Revision
from textgen_operator.plan.history import History

CLAIM_POLL_SECONDS = 10  # A user's claim has no label of ours, so we hear nothing when it comes.


def has_lost_claim(observed: Observed, revision: Revision) -> bool:
    """Made again under its name, a shared claim would be filled by pods that hold devices, and not by a Job."""
    if not (managed := revision.pods.claim):
        return False
    if live := observed.claims.get(managed.name):
        return live.deleting
    return managed.shared and (revision.record.fetched or revision.record.state is RevisionState.SERVING)


def usable_name(observed: Observed, history: History, name: str) -> str:
    """Names a managed claim. A second name takes turns with the first, so that pods can move off one that is lost."""
    in_use = (each for each in (history.serving, history.candidate) if each)
    lost = {each.pods.claim.name for each in in_use if each.pods.claim and has_lost_claim(observed, each)}
    lost |= {each.name for each in observed.claims.values() if each.deleting}
    free = [each for each in (name, f"{name}-2") if each not in lost]
    existing = [each for each in free if each in observed.claims]
    return (existing or free or [name])[0]


def missing_claim(observed: Observed) -> Finding | None:
    return next(filter(None, (unusable_claim(observed, name) for name in observed.resource.named_claims)), None)


def unusable_claim(observed: Observed, name: str) -> Finding | None:
    if name not in observed.claims:
        message = f"there is no PersistentVolumeClaim {name} in this namespace: create it, or mend the name"
        return Finding(Phase.PENDING, "ClaimNotFound", message, Severity.FAILED)
    if observed.claims[name].deleting:
        remedy = "name another, or scale all that mounts it to 0 and create it again"
        message = f"the PersistentVolumeClaim {name} is being deleted, so no new pod can mount it: {remedy}"
        return Finding(Phase.PENDING, "ClaimDeleted", message, Severity.FAILED)
    return None


def unshared_claim(observed: Observed, nodes: int) -> Finding | None:
    """Returns the cause if a group would have to mount a user's claim that only one node can."""
    unshared = [name for name in observed.resource.named_claims if not observed.claims[name].shared]
    if nodes == 1 or not unshared:
        return None
    cause = f"accelerator.nodes is {nodes}, but only one node at a time can mount the claim {unshared[0]}"
    remedy = "name a ReadWriteMany claim in storage.claimName, or a ReadWriteMany or ReadOnlyMany one in model.uri"
    return Finding(Phase.PENDING, "ClaimNotShared", f"{cause}: {remedy}", Severity.FAILED)


def managed_claims(observed: Observed, in_use: Iterable[Revision]) -> list[Manifest]:
    """Returns the claims of these revisions, as they should be."""
    wanted = {
        each.pods.claim.name: each.pods.claim
        for each in in_use
        if each.pods.claim and not has_lost_claim(observed, each)
    }
    manifests = []
    for name, managed in wanted.items():
        live = observed.children.get(Ref(Kind.CLAIM, name))
        retained = _is_asked_to_stay(observed, name) or (
            name in observed.claims and not observed.claims[name].disposable
        )
        manifests.append(
            claim(observed.resource.metadata, managed, retained=retained, live=live.manifest if live else None)
        )
    return manifests


def other_claims(observed: Observed, in_use: Iterable[Revision], *, spec_serves: bool) -> list[Write]:
    """Releases the remaining claims if the user asks to keep them, or else deletes them once the spec serves."""
    needed = {each.pods.claim.name for each in in_use if each.pods.claim}
    mounted = {name for pod in observed.pods for name in pod.shape.claims}
    writes = []
    for name, each in observed.claims.items():
        if name in needed or each.deleting or not each.disposable:
            continue
        manifest = observed.children[Ref(Kind.CLAIM, name)].manifest
        if _is_asked_to_stay(observed, name):
            owners = [owner for owner in manifest["metadata"].get("ownerReferences", []) if not owner.get("controller")]
            writes.append(
                Write.patch(Ref.to(manifest), {"ownerReferences": owners, "annotations": {names.DISPOSABLE: None}})
            )
        elif spec_serves and name not in mounted:
            writes.append(Write(Verb.DELETE, manifest))
    return writes


def _is_asked_to_stay(observed: Observed, name: str) -> bool:
    return observed.controls.storage.retain or name in observed.resource.named_claims
