"""A service's children, parsed: whose each object is, and what its Deployment, Jobs and claims have come to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum, auto

from textgen_crds.quantity import parse_quantity
from textgen_crds.service import Metadata
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest, Ref, annotation, condition, is_deleting, name_of
from textgen_operator.observe.revisions import DeployedPods, PinnedModel, Rollout
from textgen_operator.observe.shape import Variant, amount_name, variant_of

_EXCEEDED = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)")


class Ownership(Enum):
    OURS = auto()
    ORPHANED = auto()
    """It has our labels and no controller, as after a restore."""
    PREDECESSOR = auto()
    """It belongs to a deleted service of the same name, and the garbage collector will remove it."""
    FOREIGN = auto()


@dataclass(frozen=True, slots=True)
class Child:
    """An object that has a child's name or our labels."""

    manifest: Manifest
    ownership: Ownership

    @property
    def is_ours(self) -> bool:
        return self.ownership in (Ownership.OURS, Ownership.ORPHANED)

    @property
    def deleting(self) -> bool:
        return is_deleting(self.manifest)


def is_exposed(service: Manifest | None) -> bool:
    """Whether this live Service can be reached from outside the cluster."""
    return service is not None and service["spec"].get("type") in ("NodePort", "LoadBalancer")


def parse_child(manifest: Manifest, owner: Metadata) -> Child:
    metadata = manifest["metadata"]
    controller = next((each for each in metadata.get("ownerReferences", []) if each.get("controller")), None)
    if controller is None:
        marks = {names.SERVICE_LABEL: owner.label, names.MANAGER_LABEL: names.MANAGER}
        labelled = marks.items() <= metadata.get("labels", {}).items()
        return Child(manifest, Ownership.ORPHANED if labelled else Ownership.FOREIGN)
    if controller["uid"] == owner.uid:
        return Child(manifest, Ownership.OURS)
    same_name = (controller["kind"], controller["name"]) == (owner.kind, owner.name)
    return Child(manifest, Ownership.PREDECESSOR if same_name else Ownership.FOREIGN)


@dataclass(frozen=True, slots=True, kw_only=True)
class FullQuota:
    name: str
    excess: Mapping[str, Decimal]
    """By how much the pod would pass each of its limits."""
    too_small: bool
    """The pod would not fit even if it were alone."""


@dataclass(frozen=True, slots=True)
class Rejection:
    """The API server refuses the pods of the Job or ReplicaSet `by`."""

    by: str
    message: str
    since: datetime

    @property
    def quota(self) -> FullQuota | None:
        if not (found := _EXCEEDED.search(self.message)):
            return None
        requested, used, limited = map(_quota_amounts, found.groups()[1:])
        return FullQuota(
            name=found[1],
            excess={name: used.get(name, 0) + amount - limited[name] for name, amount in requested.items()},
            too_small=any(amount > limited[name] for name, amount in requested.items()),
        )


def _quota_amounts(text: str) -> dict[str, Decimal]:
    pairs = (pair.partition("=") for pair in text.split(","))
    return {amount_name(name): parse_quantity(amount) for name, _, amount in pairs}


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    name: str
    created: datetime
    ended_at: datetime | None
    failed: bool
    rejection: Rejection | None


def parse_job(manifest: Manifest, warning: str | None) -> Job:
    name, created = name_of(manifest), datetime.fromisoformat(manifest["metadata"]["creationTimestamp"])
    outcomes = (condition(manifest, "Failed"), condition(manifest, "Complete"))
    ends = (datetime.fromisoformat(each["lastTransitionTime"]) for each in outcomes if each.get("status") == "True")
    rejection = Rejection(name, warning, created) if warning else None
    failed = outcomes[0].get("status") == "True"
    return Job(name=name, created=created, ended_at=next(ends, None), failed=failed, rejection=rejection)


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim:
    name: str
    shared: bool
    """Many nodes can mount it at once."""
    deleting: bool
    """A deleted claim stays for as long as a pod mounts it, and no new pod can."""
    disposable: bool
    """It goes with the service. One that has no controller and lacks our mark was retained, and is never deleted."""
    warning: str | None


def parse_claim(child: Child, warning: str | None) -> Claim:
    manifest = child.manifest
    marked = child.ownership is not Ownership.FOREIGN and annotation(manifest, names.DISPOSABLE) == "true"
    return Claim(
        name=name_of(manifest),
        shared=not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(manifest["spec"].get("accessModes", [])),
        deleting=child.deleting,
        disposable=marked or child.ownership is Ownership.OURS,
        warning=warning,
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Deployment:
    replicas: int
    """How many were last asked for, be they its own pods or groups."""
    pods: DeployedPods
    model: PinnedModel
    earlier_model: PinnedModel | None
    """The model of its older pods, if 0.1.0 was replacing them."""
    earlier_template: Manifest | None
    """The template of older pods that are ready. It is read only while there is no history."""
    rollout: Rollout
    rejections: Mapping[Variant, Rejection]


def parse_deployment(
    manifest: Manifest, replica_sets: Sequence[Manifest], warnings: Mapping[Ref, str]
) -> Deployment | None:
    """Returns `None` if it has lost our annotations, and so says nothing that can be trusted."""
    pods = DeployedPods.read(annotation(manifest, names.KEPT_TEMPLATE))
    model = PinnedModel.read(annotation(manifest, names.KEPT_MODEL))
    if not (pods and model):
        return None
    created = datetime.fromisoformat(manifest["metadata"]["creationTimestamp"])
    rollout = Rollout.read(annotation(manifest, names.ROLLOUT))
    if rollout is None or rollout.variant.template != pods.label:
        rollout = Rollout(variant=variant_of(pods.template), began_at=created)
    side = _component(manifest)
    active = [each for each in replica_sets if each["spec"]["replicas"] and _component(each) == side]
    ready = (each["spec"]["template"] for each in active if each.get("status", {}).get("readyReplicas"))
    return Deployment(
        replicas=int(annotation(manifest, names.REPLICAS) or manifest["spec"]["replicas"]),
        pods=pods,
        model=model,
        earlier_model=PinnedModel.read(annotation(manifest, names.EARLIER_MODEL)),
        earlier_template=next((each for each in ready if variant_of(each).template != pods.label), None),
        rollout=rollout,
        rejections={
            variant_of(each["spec"]["template"]): why for each in active if (why := _rejection(each, warnings))
        },
    )


def _component(workload: Manifest) -> str:
    return str(workload["spec"]["template"]["metadata"]["labels"][names.COMPONENT_LABEL])


def is_refused_pods(workload: Manifest) -> bool:
    return condition(workload, "ReplicaFailure").get("status") == "True"


def refusal_cause(message: str) -> str:
    """Each try has a new pod name, which would make each a new message."""
    return re.sub(r'^.*?[Pp]ods? "[^"]*" is (forbidden|invalid): ', "", message)


def _rejection(replica_set: Manifest, warnings: Mapping[Ref, str]) -> Rejection | None:
    """The condition keeps the first error for as long as any follows, so an Event has the present one."""
    if not is_refused_pods(replica_set):
        return None
    failure = condition(replica_set, "ReplicaFailure")
    since = datetime.fromisoformat(failure["lastTransitionTime"])
    name = name_of(replica_set)
    return Rejection(name, warnings.get(Ref(Kind.REPLICA_SET, name)) or failure.get("message", ""), since)
