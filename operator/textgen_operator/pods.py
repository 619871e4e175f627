"""A pod, parsed into the little that a plan depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

from textgen_crds.quantity import parse_quantity
from textgen_operator import names
from textgen_operator.objects import Manifest, annotation, condition, is_deleting, short_hash
from textgen_runtime.protocol.pod import RuntimeStatus
from textgen_runtime.protocol.weights import Progress

Answer = RuntimeStatus | Progress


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
    started: bool = False
    """Running, and past its startup probe."""
    waiting_reason: str = ""
    waiting_message: str = ""
    exit: Exit | None = None
    """How it last ended, even if it runs again."""
    exit_is_previous: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    name: str
    uid: str = ""
    ip: str | None = None
    template: str | None = None
    job: str | None = None
    ready: bool = False
    gone: bool = False
    """Stopping, or evicted and left behind."""
    unschedulable: str | None = None
    waiting_since: datetime | None = None
    """Since when it is unschedulable."""
    requests: Mapping[str, Decimal] = field(default_factory=dict)
    placement: str = ""
    """Equal for two pods that may go to the same nodes."""
    claims: frozenset[str] = frozenset()
    one_node_claims: frozenset[str] = frozenset()
    """Those that hold it to the node of the other pods that mount them."""
    eviction: str | None = None
    complaint: str | None = None
    """What an Event says keeps its containers from being created."""
    containers: Mapping[str, Container] = field(default_factory=dict)
    reload: str = ""
    answer: Answer | None = None
    """What its admin port last said."""
    engine_log: str = ""
    """The end of the log of an engine that died."""

    def container(self, name: str) -> Container:
        return self.containers.get(name, Container())

    @property
    def is_being_set_up(self) -> bool:
        """On a node, where its volumes and network are not there yet."""
        return bool(self.containers) and not self.ip and not self.gone

    @property
    def runtime(self) -> RuntimeStatus | None:
        return self.answer if isinstance(self.answer, RuntimeStatus) else None


def parse_pod(manifest: Manifest) -> Pod:
    metadata, status = manifest["metadata"], manifest.get("status", {})
    scheduled = condition(manifest, "PodScheduled")
    statuses = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    spec, unschedulable = manifest["spec"], scheduled.get("reason") == "Unschedulable"
    sources = (volume.get("persistentVolumeClaim") for volume in spec.get("volumes", []))
    claims = frozenset(source["claimName"] for source in sources if source)
    failed = status.get("phase") == "Failed"
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        ip=status.get("podIP"),
        template=metadata["labels"].get(names.TEMPLATE_LABEL),
        job=next((owner["name"] for owner in metadata.get("ownerReferences", []) if owner["kind"] == "Job"), None),
        ready=condition(manifest, "Ready").get("status") == "True",
        gone=is_deleting(manifest) or failed or status.get("phase") == "Succeeded",
        unschedulable=scheduled.get("message", "") if unschedulable else None,
        waiting_since=datetime.fromisoformat(scheduled["lastTransitionTime"]) if unschedulable else None,
        requests=_requests(spec["containers"]),
        placement=short_hash([spec.get("nodeSelector"), spec.get("affinity", {}).get("nodeAffinity")]),
        claims=claims,
        one_node_claims=frozenset(claim for claim in claims if names.claim_label(claim) in metadata["labels"]),
        eviction=status.get("message") if failed and not is_deleting(manifest) else None,
        containers={entry["name"]: _container(entry) for entry in statuses},
        reload=annotation(manifest, names.RELOAD) or "",
    )


def _requests(containers: list[Manifest]) -> dict[str, Decimal]:
    total: dict[str, Decimal] = {}
    for container in containers:
        for name, amount in container.get("resources", {}).get("requests", {}).items():
            total[name] = total.get(name, 0) + parse_quantity(amount)
    return total


def _container(status: Manifest) -> Container:
    state = status.get("state", {})
    ended = state.get("terminated") or status.get("lastState", {}).get("terminated")
    if ended and ended.get("reason") == "Unknown":  # The node restarted, which is no fault of the container.
        ended = None
    return Container(
        image=status.get("image", ""),
        running="running" in state,
        started=bool(status.get("started")),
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
        at=datetime.fromisoformat(ended["finishedAt"]) if ended.get("finishedAt") else None,
    )
