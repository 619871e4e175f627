"""A pod, parsed into the little that a plan depends on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, annotation, condition, is_deleting
from textgen_operator.observe.children import Rejection
from textgen_operator.observe.shape import Shape, Variant, shape_of
from textgen_runtime.protocol.pod import RuntimeStatus
from textgen_runtime.protocol.router import RouterStatus
from textgen_runtime.protocol.weights import Progress

Answer = RuntimeStatus | RouterStatus | Progress
_REFUSED = "Pod was rejected: "


@dataclass(frozen=True, slots=True, kw_only=True)
class Exit:
    code: int
    reason: str = ""
    message: str = ""
    at: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Container:
    image: str = ""
    running: bool = False
    running_since: datetime | None = None
    started: bool = False
    """It runs, and is past its startup probe."""
    restarts: int = 0
    waiting_reason: str = ""
    waiting_message: str = ""
    exit: Exit | None = None
    """How it last ended, even if it runs again."""
    exit_is_previous: bool = False


@dataclass(frozen=True, slots=True)
class Unschedulable:
    message: str
    since: datetime

    @property
    def lacking(self) -> set[str]:
        """The resources that some node has too little of. A node that anti-affinity limits to one pod lacks `pods`."""
        found = {name.rstrip(".") for name in re.findall(r"Insufficient ([\w./-]+)", self.message)}
        return found | ({"pods"} if re.search("Too many pods|anti-affinity", self.message) else set())


class Ending(NamedTuple):
    """How a pod ended that no one has deleted. Unless it is a Job's, the kubelet has evicted or refused it."""

    at: datetime
    cause: str
    was_refused: bool
    """The kubelet did not admit it, for example because a device that the scheduler counted is missing."""


class Supply(NamedTuple):
    """What the nodes have of a device, be it free or not."""

    device: str
    most: int
    """On one node."""
    pods: int
    """How many pods like the one that waits they could hold."""


class Blocker(Enum):
    """What a pod may wait for without end, while none of our containers shows a fault."""

    SCHEDULER = auto()
    INIT_CONTAINER = auto()
    CONTAINER = auto()
    READINESS_GATE = auto()


class Wait(NamedTuple):
    blocker: Blocker
    name: str
    since: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    name: str
    namespace: str = ""
    uid: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    created: datetime | None = None
    ip: str | None = None
    node: str | None = None
    shape: Shape = field(default_factory=Shape)
    job: str | None = None
    ready: bool = False
    ready_since: datetime | None = None
    gone: bool = False
    """It is stopping, or has ended and was left behind."""
    stops_by: datetime | None = None
    """The end of its grace period, once it has been deleted."""
    ending: Ending | None = None
    unschedulable: Unschedulable | None = None
    node_is_coming: bool = False
    """An autoscaler adds a node for it, or the scheduler clears one."""
    no_node_because: str | None = None
    """What an autoscaler has said against adding one."""
    wait: Wait | None = None
    warning: str | None = None
    """What an Event says keeps its containers from being created."""
    containers: Mapping[str, Container] = field(default_factory=dict)
    reload: str = ""
    answer: Answer | None = None
    """What its admin port last said."""
    engine_log: str = ""
    """The end of the log of an engine that died."""
    supply: Supply | None = None
    """Of the device that it waits for, if the operator may list the nodes and some has it."""
    lost_its_node: bool = False
    """It is being deleted because its node does not answer."""

    # Of a pod that stands for a group.
    ranks: tuple["Pod", ...] = ()
    unplaced: int = 0
    """How many of its ranks have no node."""
    rejection: Rejection | None = None

    def container(self, name: str) -> Container:
        return self.containers.get(name, Container())

    @property
    def variant(self) -> Variant | None:
        return self.shape.variant

    @property
    def component(self) -> str:
        return self.labels.get(names.COMPONENT_LABEL, names.SERVER)

    @property
    def group(self) -> str | None:
        """A copy that someone has made of a rank's pod has its labels, and is no member."""
        group, _, ordinal = self.name.rpartition("-")
        return group if group == self.labels.get(names.GROUP_LABEL) and ordinal.isdecimal() else None

    @property
    def rank(self) -> int:
        return int(self.name.rpartition("-")[2]) if self.group else 0

    @property
    def template(self) -> str | None:
        return self.variant.template if self.variant else None

    @property
    def has_node(self) -> bool:
        return self.unschedulable is None and not self.shape.gates and not self.unplaced

    @property
    def is_being_set_up(self) -> bool:
        """It is on a node, where its volumes and network are not there yet."""
        return bool(self.containers) and not self.ip and not self.gone

    @property
    def runtime(self) -> RuntimeStatus | None:
        return self.answer if isinstance(self.answer, RuntimeStatus) else None

    @property
    def load(self) -> int:
        """The requests that it works on or has queued."""
        return self.runtime.in_flight + self.runtime.queued if self.runtime else 0

    @property
    def is_router(self) -> bool:
        return self.component in names.RELAYS

    @property
    def router(self) -> RouterStatus | None:
        return self.answer if isinstance(self.answer, RouterStatus) else None


def parse_pod(manifest: Manifest) -> Pod:
    metadata, status = manifest["metadata"], manifest.get("status", {})
    statuses = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    # An evicted pod has succeeded if its containers stopped when they were asked to.
    has_ended = status.get("phase") in ("Failed", "Succeeded")
    readiness = condition(manifest, "Ready")
    ready = readiness.get("status") == "True"
    return Pod(
        name=metadata["name"],
        namespace=metadata.get("namespace", ""),
        uid=metadata["uid"],
        labels=metadata.get("labels", {}),
        annotations=metadata.get("annotations", {}),
        created=_time(metadata.get("creationTimestamp")),
        ip=status.get("podIP"),
        node=manifest.get("spec", {}).get("nodeName"),
        shape=shape_of(manifest),
        job=next((owner["name"] for owner in metadata.get("ownerReferences", []) if owner["kind"] == "Job"), None),
        ready=ready,
        ready_since=_time(readiness.get("lastTransitionTime")) if ready else None,
        gone=is_deleting(manifest) or has_ended,
        stops_by=_time(metadata.get("deletionTimestamp")),
        ending=_ending(manifest) if has_ended and not is_deleting(manifest) else None,
        unschedulable=_unschedulable(condition(manifest, "PodScheduled")),
        node_is_coming=bool(status.get("nominatedNodeName")),
        lost_its_node=is_deleting(manifest) and _has_lost_its_node(manifest),
        wait=_wait(manifest),
        containers={entry["name"]: _container(entry) for entry in statuses},
        reload=annotation(manifest, names.RELOAD) or "",
    )


def _ending(manifest: Manifest) -> Ending:
    status = manifest["status"]
    changes = (each.get("lastTransitionTime") for each in status.get("conditions", []))
    times = filter(None, [manifest["metadata"]["creationTimestamp"], status.get("startTime"), *changes])
    said = status.get("message") or condition(manifest, "DisruptionTarget").get("message") or "the kubelet stopped it"
    return Ending(max(map(datetime.fromisoformat, times)), said.removeprefix(_REFUSED), said.startswith(_REFUSED))


def _has_lost_its_node(manifest: Manifest) -> bool:
    """A node that is only tainted evicts for the same reason, but there a pod is still ready, and drains."""
    is_evicted = condition(manifest, "DisruptionTarget").get("reason") == "DeletionByTaintManager"
    return is_evicted and condition(manifest, "Ready").get("status") != "True"


def _wait(manifest: Manifest) -> Wait | None:
    spec, status, created = manifest["spec"], manifest.get("status", {}), manifest["metadata"].get("creationTimestamp")
    if not created or is_deleting(manifest) or condition(manifest, "Ready").get("status") == "True":
        return None
    if not spec.get("nodeName") and not condition(manifest, "PodScheduled"):
        return Wait(Blocker.SCHEDULER, spec.get("schedulerName", ""), datetime.fromisoformat(created))
    first, main = status.get("initContainerStatuses", []), status.get("containerStatuses", [])
    ours_are_ready = bool(main) and all(each.get("ready") for each in main if each["name"] in names.OWN_CONTAINERS)
    for blocker, statuses in ((Blocker.INIT_CONTAINER, first), (Blocker.CONTAINER, main if ours_are_ready else [])):
        for each in statuses:
            started_at = each.get("state", {}).get("running", {}).get("startedAt")
            if started_at and not each.get("ready") and each["name"] not in names.OWN_CONTAINERS:
                return Wait(blocker, each["name"], datetime.fromisoformat(started_at))
    containers_ready = condition(manifest, "ContainersReady")
    gates = (gate["conditionType"] for gate in spec.get("readinessGates", []))
    unmet = [gate for gate in gates if condition(manifest, gate).get("status") != "True"]
    if unmet and containers_ready.get("status") == "True":
        return Wait(Blocker.READINESS_GATE, unmet[0], datetime.fromisoformat(containers_ready["lastTransitionTime"]))
    return None


def _unschedulable(scheduled: Manifest) -> Unschedulable | None:
    if scheduled.get("reason") != "Unschedulable":
        return None
    return Unschedulable(scheduled.get("message", ""), datetime.fromisoformat(scheduled["lastTransitionTime"]))


def _container(status: Manifest) -> Container:
    state = status.get("state", {})
    ended = state.get("terminated") or status.get("lastState", {}).get("terminated")
    if ended and ended.get("reason") == "Unknown":  # The node restarted, which is no fault of the container.
        ended = None
    return Container(
        image=status.get("image", ""),
        running="running" in state,
        running_since=_time(state.get("running", {}).get("startedAt")),
        started=bool(status.get("started")),
        restarts=status.get("restartCount", 0),
        waiting_reason=state.get("waiting", {}).get("reason", ""),
        waiting_message=state.get("waiting", {}).get("message", ""),
        exit=_exit(ended) if ended else None,
        exit_is_previous="terminated" not in state,
    )


def _exit(ended: Manifest) -> Exit:
    return Exit(
        code=ended["exitCode"],
        reason=ended.get("reason", ""),
        message=ended.get("message", ""),
        at=_time(ended.get("finishedAt")),
    )


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
