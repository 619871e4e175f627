"""From a plan's decisions to the children as they should be, and from those to the writes that get them there."""

from collections.abc import Collection, Mapping, Sequence

from textgen_crds.status import Phase
from textgen_operator.children.child_metadata import metadata_patch, with_child_metadata
from textgen_operator.children.config_map import config_map
from textgen_operator.children.controller_revision import controller_revision
from textgen_operator.children.disruption_budget import disruption_budget, group_budget, needs_budget
from textgen_operator.children.network_policy import network_policy
from textgen_operator.children.service import pods_service, service
from textgen_operator.findings import Finding, Severity
from textgen_operator.kube import names
from textgen_operator.kube.drift import differs, stamped
from textgen_operator.kube.objects import Kind, Manifest, Ref
from textgen_operator.kube.writes import Refusal, Verb, Write
from textgen_operator.observe.children import Child, Ownership
from textgen_operator.observe.groups import is_of_a_group
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import DeployedPods, Revision
from textgen_operator.observe.subject import Subject
from textgen_operator.plan.canary import Canary
from textgen_operator.plan.claims import managed_claims
from textgen_operator.plan.deployed import Deployed
from textgen_operator.plan.history import History
from textgen_operator.plan.replicas import Replicas, running
from textgen_operator.plan.routing import Routes
from textgen_runtime.config.defaults import Defaults

CONFLICT_POLL_SECONDS = 10  # Another owner's object has no label of ours, so we hear nothing when it goes.
REFUSED_RETRY_SECONDS = 30
_COME_AND_GO = (Kind.DISRUPTION_BUDGET, Kind.JOB, Kind.CONTROLLER_REVISION)


def desired_children(
    observed: Observed,
    history: History,
    deployed: Deployed | None,
    files: Mapping[str, str],
    routes: Routes,
    defaults: Defaults,
) -> list[Manifest]:
    """Returns all but the Jobs. Each comes after what it needs, so a plan may be cut short at any point."""
    owner, controls = observed.resource.metadata, observed.controls
    children = [_revision(observed, each) for each in reversed(history.revisions)]
    live = observed.children.get(names.fixed_child(owner.name, Kind.SERVICE))
    children += [
        _config_map(observed, history, files),
        service(owner, controls.service, live.manifest if live else None, component=routes.entrance),
    ]
    if defaults.network_policy:
        children.append(network_policy(owner, defaults.network_policy, routed=bool(routes.children)))
    children += managed_claims(observed, in_use(history, deployed))
    if deployed:
        children += running(observed, _replicas(observed, history, deployed))
        if needs_budget(controls.replicas, deployed.shape):
            children.append(_budget(observed, deployed))
    return children + routes.children


def canary_children(observed: Observed, history: History, canary: Canary | None) -> list[Manifest]:
    if not canary:
        return []
    owner, side = observed.resource.metadata, observed.of_canary(canary.replicas)
    children = [pods_service(owner, names.CANARY), *running(side, _replicas(side, history, canary.deployed))]
    if needs_budget(canary.replicas, canary.deployed.shape):
        children.append(_budget(side, canary.deployed, names.deployment_of(owner.name, names.CANARY).name))
    return children


def in_use(history: History, deployed: Deployed | None) -> list[Revision]:
    revisions = (history.serving, history.candidate, history.canary, deployed and deployed.revision)
    return [each for each in revisions if each]


def applying(observed: Subject, desired: Sequence[Manifest]) -> list[Write]:
    writes = []
    for manifest in (stamped(with_child_metadata(each, observed.child_metadata)) for each in desired):
        live = observed.children.get(Ref.to(manifest))
        if live and _is_taken(live):
            continue
        if live and live.ownership is Ownership.ORPHANED and "ownerReferences" in manifest["metadata"]:
            writes.append(Write(Verb.ADOPT, manifest))
        elif differs(manifest, live.manifest if live else None):
            writes.append(Write(Verb.APPLY, manifest))
    return writes


def relabelling(observed: Subject, desired: Sequence[Manifest]) -> list[Write]:
    """Brings childMetadata to what is never applied again: pods, Jobs that exist, and the claims of earlier models."""
    applied = set(map(Ref.to, desired))
    metadata = {
        ref: child.manifest["metadata"]
        for ref, child in observed.children.items()
        if ref not in applied and child.is_ours and not child.deleting
    }
    for pod in observed.every_pod:
        if not pod.stops_by:
            metadata[Ref(Kind.POD, pod.name)] = {"labels": pod.labels, "annotations": pod.annotations}
    patches = {ref: metadata_patch(each, observed.child_metadata) for ref, each in metadata.items()}
    return [Write.patch(ref, patch) for ref, patch in patches.items() if patch]


def pruning(observed: Observed, desired: Sequence[Manifest], jobs: Collection[str]) -> list[Write]:
    needed = {*map(Ref.to, desired), *(Ref(Kind.JOB, name) for name in jobs)}
    # A revision that cannot be read is a later release's, which may be installed again.
    readable = {revision.name for revision in observed.revisions}
    of_canary = names.canary_children(observed.resource.metadata.name)
    return [
        Write(Verb.DELETE, child.manifest)
        for ref, child in observed.children.items()
        if ref.kind in _COME_AND_GO or ref in of_canary or is_of_a_group(child.manifest)
        if ref not in needed and child.is_ours and not child.deleting
        if ref.kind is not Kind.CONTROLLER_REVISION or ref.name in readable
    ]


def name_conflict(observed: Subject, wanted: Collection[Ref]) -> Finding | None:
    taken = {ref: child for ref, child in observed.children.items() if ref in wanted and _is_taken(child)}
    if not taken:
        return None
    listed = " and ".join(sorted(map(str, taken)))
    if all(child.deleting or child.ownership is Ownership.PREDECESSOR for child in taken.values()):
        return Finding(Phase.PENDING, "WaitingForDeletion", f"waiting for the old {listed} to go")
    message = f"the name of {listed} is taken by an object of another owner: delete that, or use another name"
    return Finding(Phase.PENDING, "NameConflict", message, Severity.FAILED)


def refused_write(refusals: Sequence[Refusal]) -> Finding | None:
    if not refusals:
        return None
    write, message = refusals[0]
    return Finding(Phase.PENDING, "ChildRejected", f"the API server refuses {write.ref}: {message}", Severity.FAILED)


def _is_taken(live: Child) -> bool:
    """A claim's name is a hash of its model and storage, so whichever has that name is the one that we want."""
    return not live.is_ours and Kind.of(live.manifest) is not Kind.CLAIM


def _config_map(observed: Observed, history: History, files: Mapping[str, str]) -> Manifest:
    """The commit that 0.1.0 had resolved for a change under way is kept until a revision has it."""
    model = observed.inspected
    is_pending = model and all(each.content.model.key != model.key for each in history.revisions)
    kept = {names.KEPT_MODEL: model if is_pending else None, names.SCALE: observed.scale}
    return config_map(observed.resource.metadata, files, {key: each.dump() for key, each in kept.items() if each})


def _revision(observed: Observed, revision: Revision) -> Manifest:
    live = observed.children.get(Ref(Kind.CONTROLLER_REVISION, revision.name))
    return controller_revision(observed.resource.metadata, revision, live.manifest if live else None)


def _replicas(observed: Observed, history: History, deployed: Deployed) -> Replicas:
    content, serving = deployed.revision.content, history.serving
    has_served = serving is not None and serving.label == content.pods.label
    annotations = {
        names.KEPT_MODEL: content.model.dump(),
        names.KEPT_TEMPLATE: DeployedPods(**dict(content.pods), has_served=has_served).dump(),
        names.ROLLOUT: deployed.rollout.dump(),
    }
    return Replicas(
        template=deployed.template,
        count=observed.controls.replicas,
        pace=deployed.pace,
        annotations=annotations,
        component=observed.component,
        makes_room=deployed.makes_room,
        nudges=deployed.rollout.nudges,
    )


def _budget(observed: Observed, deployed: Deployed, name: str | None = None) -> Manifest:
    owner, ready, component = observed.resource.metadata, observed.ready, observed.component
    if deployed.shape.nodes == 1 and not any(pod.group for pod in observed.servers):
        return disruption_budget(owner, component=component, name=name)
    missing = max(0, observed.controls.replicas - len(ready))
    pods = sum(pod.shape.nodes for pod in ready) + missing * deployed.shape.nodes
    return group_budget(owner, pods, component=component, name=name)
