"""A pod, parsed into the little that a plan depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from textgen_operator import names
from textgen_operator.objects import Manifest, annotation, condition, is_deleting
from textgen_runtime.config.pod import RuntimeStatus
from textgen_runtime.config.weights import Progress

Answer = RuntimeStatus | Progress


@dataclass(frozen=True, slots=True, kw_only=True)
class Exit:
    code: int
    reason: str = ""
    message: str = ""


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
    eviction: str | None = None
    containers: Mapping[str, Container] = field(default_factory=dict)
    reload: str = ""
    answer: Answer | None = None
    """What its admin port last said."""
    engine_log: str = ""
    """The end of the log of an engine that died."""

    def container(self, name: str) -> Container:
        return self.containers.get(name, Container())

    @property
    def runtime(self) -> RuntimeStatus | None:
        return self.answer if isinstance(self.answer, RuntimeStatus) else None


def parse_pod(manifest: Manifest) -> Pod:
    metadata, status = manifest["metadata"], manifest.get("status", {})
    scheduled = condition(manifest, "PodScheduled")
    statuses = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    failed = status.get("phase") == "Failed"
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        ip=status.get("podIP"),
        template=metadata["labels"].get(names.TEMPLATE_LABEL),
        job=next((owner["name"] for owner in metadata.get("ownerReferences", []) if owner["kind"] == "Job"), None),
        ready=condition(manifest, "Ready").get("status") == "True",
        gone=is_deleting(manifest) or failed or status.get("phase") == "Succeeded",
        unschedulable=scheduled.get("message", "") if scheduled.get("reason") == "Unschedulable" else None,
        eviction=status.get("message") if failed and not is_deleting(manifest) else None,
        containers={entry["name"]: _container(entry) for entry in statuses},
        reload=annotation(manifest, names.RELOAD) or "",
    )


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
    )
