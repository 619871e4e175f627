"""Why a pod is not admitted or gets no node or volume, and which field of ours mends that."""

import re

from textgen_crds.status import Phase
from textgen_operator.findings import WAITING_FOR_DEVICE, Finding, Severity
from textgen_operator.observe.children import Claim, Rejection, refusal_cause
from textgen_operator.observe.pods import Pod, Unschedulable

_RESOURCE_FIELDS = (
    "engine.resources, runtime.resources, and the resources of the init container fetch in podTemplate, "
    "which the Jobs take too"
)
# The API server's words, and the remedy. The first row that matches wins.
_REJECTIONS = (
    (r"must specify (?P<name>[\w./-]+)", f"the quota needs {{name}} on every container: set it in {_RESOURCE_FIELDS}"),
    (
        r"(maximum|minimum) (?P<name>\S+) usage per",
        f"keep {{name}} within the namespace's LimitRange in {_RESOURCE_FIELDS}",
    ),
    (
        r"(?P<name>\S+) max limit to request ratio",
        f"bring the request and limit of {{name}} as close as the LimitRange asks in {_RESOURCE_FIELDS}",
    ),
    (
        r"must be less than or equal to (?P<name>\S+) limit",
        "the LimitRange's default limit is below our request: set engine.resources.limits.{name}",
    ),
    (
        r"security context constraint|runAsUser: Invalid value|fsGroup: Invalid value",
        "have the administrator set the chart's fixedIds: false, so that the cluster assigns the user, "
        "or remove from podTemplate what the namespace does not allow",
    ),
    (
        r"violates PodSecurity",
        "raise the namespace's pod-security.kubernetes.io/enforce level, "
        "or change the accelerator.type, storage.type or podTemplate that needs it",
    ),
    (r"error looking up service account", "create it, or mend podTemplate.spec.serviceAccountName"),
    (r"no PriorityClass with name", "create it, or mend podTemplate.spec.priorityClassName"),
    (r"RuntimeClass .* not found", "create it, or mend podTemplate.spec.runtimeClassName"),
)
_OTHER_REJECTION = "change the namespace's policy, or meet it in podTemplate"

# The scheduler's words, which differ by its release and by how the volume says where it can be attached.
_VOLUME_OUT_OF_REACH = ("volume node affinity conflict", "PersistentVolume's node affinity", "no available volume zone")
_CORDONED = r"were unschedulable|taint \{node\.kubernetes\.io/unschedulable"

# The scheduler's objections, and the remedy for each. Every row that matches is given.
_OBJECTIONS = (
    (_CORDONED, "uncordon a node with kubectl uncordon"),
    (r"Insufficient (cpu|memory)", "ask for less in engine.resources"),
    (r"Insufficient ephemeral-storage", "lower storage.size or use storage.type Volume"),
    (r"untolerated taint(?! \{node\.kubernetes\.io/)", "tolerate the taint in podTemplate.spec.tolerations"),
    (r"node affinity/selector", "allow more nodes in podTemplate.spec.nodeSelector or affinity"),
    (r"anti-affinity|topology spread", "loosen podTemplate.spec.affinity or topologySpreadConstraints"),
)
# Unless told, cluster-autoscaler takes a group that has no node to have no disk, where the weights would not fit.
_UNKNOWN_DISK = (
    "give the node group's ephemeral-storage in its node template, as with the tag "
    "k8s.io/cluster-autoscaler/node-template/resources/ephemeral-storage on AWS, or use storage.type Volume"
)


def rejected(rejection: Rejection) -> Finding:
    cause = refusal_cause(rejection.message)
    severity = Severity.FAILED
    if quota := rejection.quota:
        field = "accelerator.count" if any("/" in name for name in quota.excess) else "engine.resources"
        remedy = f"raise the quota {quota.name}, or lower {field}{'' if quota.too_small else ' or replicas'}"
        severity = Severity.FAILED if quota.too_small else Severity.HELD_UP
    else:
        matches = ((re.search(pattern, cause), remedy) for pattern, remedy in _REJECTIONS)
        remedy = next((remedy.format(**found.groupdict()) for found, remedy in matches if found), _OTHER_REJECTION)
    return Finding(Phase.PENDING, "PodRejected", f"the namespace refuses the pod ({cause}): {remedy}", severity)


def without_node(pod: Pod) -> Finding | None:
    if gates := pod.shape.gates:
        remedy = "for Kueue, see the quota of its queue; otherwise see podTemplate.spec.schedulingGates"
        message = f"the pod is held by the scheduling gate {' and '.join(gates)} until its owner lifts it: {remedy}"
        return Finding(Phase.PENDING, "SchedulingGated", message, Severity.HELD_UP)
    if pod.unschedulable and pod.node_is_coming:
        return Finding(Phase.PENDING, "WaitingForNode", "a node is being added or cleared for the new pod")
    return _unschedulable(pod, pod.unschedulable) if pod.unschedulable else None


def _unschedulable(pod: Pod, verdict: Unschedulable) -> Finding:
    said = verdict.message.partition(" preemption:")[0].partition(" no new claims")[0].rstrip(".")
    if "unbound immediate PersistentVolumeClaims" in said:
        return Finding(Phase.PENDING, "WaitingForVolume", "waiting for the volume")
    remedies = [remedy for pattern, remedy in _OBJECTIONS if re.search(pattern, said)]
    # The scheduler names each node's first objection, and comes to these two last: such a node has all else.
    if pod.shape.one_node_claims and "didn't match pod affinity rules" in said:
        reason, claims = "VolumeOnAnotherNode", " and ".join(sorted(pod.shape.one_node_claims))
        cause = f"the ReadWriteOnce claim {claims} is in use on a node that cannot take the pod"
        remedy = (
            "to move, scale all that mounts it to 0, and back once those pods are gone; "
            "to run on two nodes at once, use ReadWriteMany storage"
        )
    elif pod.shape.claims and any(words in said for words in _VOLUME_OUT_OF_REACH):
        reason, claims = "VolumeOutOfReach", " or ".join(sorted(pod.shape.claims))
        cause = f"the volume of claim {claims} cannot be attached to any node that has room for the pod"
        remedy = (
            "make room near the volume or uncordon its node, or use a new claim: name another if this one is yours, "
            "or else change storage.size or storage.storageClassName"
        )
    elif too_few := _too_few_devices(pod):
        reason, (cause, remedy) = "TooFewDevices", too_few
    elif devices := sorted(verdict.lacking & pod.shape.devices):
        reason, cause = WAITING_FOR_DEVICE, f"waiting for a free {' and '.join(devices)}"
        uncordon = "uncordon a node, " if re.search(_CORDONED, said) else ""
        remedy = f"{uncordon}free or add one, or during a change let an old pod go first with rollout.maxUnavailable: 1"
    else:
        reason, cause, remedy = "Unschedulable", "no node can take the pod", ", or ".join([*remedies, "add a node"])
    cause = f"{cause} ({said})"
    if objections := pod.no_node_because:
        cause = f"{cause}, and the autoscaler adds no node ({objections})"
        if "Insufficient ephemeral-storage" in objections:
            return Finding(Phase.PENDING, reason, f"{cause}: {_UNKNOWN_DISK}", Severity.HELD_UP)
    gives_way = reason == WAITING_FOR_DEVICE
    return Finding(Phase.PENDING, reason, f"{cause}: {remedy}", Severity.HELD_UP, suggests_giving_way=gives_way)


def _too_few_devices(pod: Pod) -> tuple[str, str] | None:
    """Returns the cause and the remedy if the replica would not fit even with every device free."""
    if not pod.supply:
        return None
    device, most, pods = pod.supply
    count, nodes = pod.shape.count_of(device), pod.shape.nodes
    if count > most:
        cause = f"accelerator.count is {count}, but no node has more than {most} {device}"
        return cause, "lower it, and raise accelerator.nodes to spread the model, or add a larger node"
    if pods < nodes:
        cause = f"accelerator.nodes is {nodes}, but all nodes together hold only {pods} with {count} {device} each"
        return cause, "lower it, or add a node"
    return None


def without_volume(claim: Claim) -> Finding | None:
    if not (said := claim.warning):
        return None
    if "no storage class is set" in said or ("storageclass" in said and "not found" in said):
        remedy = "set storage.storageClassName to one of kubectl get storageclass, or use type Ephemeral"
        return Finding(Phase.PENDING, "NoStorageClass", f"claim {claim.name}: {said}: {remedy}", Severity.FAILED)
    remedy = "check that the class offers this storage.accessMode and storage.size"
    return Finding(Phase.PENDING, "VolumeNotProvisioned", f"claim {claim.name}: {said}: {remedy}", Severity.HELD_UP)
