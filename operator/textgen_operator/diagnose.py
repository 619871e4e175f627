"""What a pod is doing, or what is wrong with it and how to mend it. Pure."""

import signal
from dataclasses import dataclass
from enum import IntEnum

from textgen_crds.quantity import format_bytes
from textgen_crds.status import Download, Phase
from textgen_operator.names import ENGINE, FETCH, PREPARE, RUNTIME
from textgen_operator.pods import Exit, Pod
from textgen_runtime.engines.failures import explain_exit
from textgen_runtime.protocol.pod import State
from textgen_runtime.protocol.weights import Progress, Report, Stage


class Severity(IntEnum):
    NORMAL = 0
    HELD_UP = 1
    """May pass by itself."""
    FAILED = 2
    """Someone has to act."""


@dataclass(frozen=True, slots=True)
class Finding:
    phase: Phase
    """The step that it is about."""
    reason: str
    message: str
    severity: Severity = Severity.NORMAL
    download: Download | None = None


HUNG = "EngineHung"
SERVING = Finding(Phase.READY, "Serving", "")
STARTING_POD = Finding(Phase.PENDING, "StartingPod", "waiting for the pod to start")

_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_STOPPED = {128 + signal.SIGKILL, 128 + signal.SIGTERM}
_START_FAILURES = {"CreateContainerConfigError", "CreateContainerError"}
# The scheduler's words, which differ by its release and by how the volume states its place.
_VOLUME_OUT_OF_REACH = ("volume node affinity conflict", "PersistentVolume's node affinity", "no available volume zone")

# For each container: where its image is set, and what to do when it runs out of memory.
_OUR_IMAGE = "runtime.image or the chart's image"
_IMAGE_FIELD = {ENGINE: "engine.image"}
_MORE_MEMORY = {
    ENGINE: "raise the memory in engine.resources, or use a smaller model",
    RUNTIME: "raise the memory in runtime.resources, or lower limits.maxBodyBytes",
}


def diagnose(pod: Pod, device: str | None) -> Finding:
    """Of a serving pod that asks for the resource `device`."""
    if pod.ready:
        return SERVING
    return cannot_start(pod, device) or _fetching(pod) or _crashed(pod) or _starting(pod)


def cannot_start(pod: Pod, device: str | None = None) -> Finding | None:
    if pod.unschedulable is not None:
        return _unplaced(pod, pod.unschedulable, device)
    if pod.complaint:
        message = f"pod {pod.name} cannot be set up: {pod.complaint}"
        return Finding(Phase.PENDING, "PodSetupFailed", message, Severity.HELD_UP)
    for name, container in pod.containers.items():
        if container.waiting_reason in _PULL_FAILURES:
            # Without the kubelet's words, which alternate between the error and the back-off.
            remedy = f"check {_IMAGE_FIELD.get(name, _OUR_IMAGE)}; kubectl describe pod {pod.name} has the details"
            message = f"cannot pull {container.image}: {remedy}"
            return Finding(Phase.PENDING, "ImagePullFailed", message, Severity.FAILED)
        if container.waiting_reason in _START_FAILURES:
            message = f"the {name} container cannot start: {container.waiting_message}"
            return Finding(Phase.PENDING, "ContainerConfigError", message, Severity.FAILED)
    return None


def _unplaced(pod: Pod, verdict: str, device: str | None) -> Finding:
    said = verdict.partition(" preemption:")[0].partition(" no new claims")[0].rstrip(".")
    if "unbound immediate PersistentVolumeClaims" in said:
        return Finding(Phase.PENDING, "WaitingForVolume", "waiting for the volume")
    # The scheduler names each node's first objection, and comes to these two last: such a node has all else.
    if pod.one_node_claims and "didn't match pod affinity rules" in said:
        reason, claims = "VolumeOnAnotherNode", " and ".join(sorted(pod.one_node_claims))
        cause = f"the ReadWriteOnce claim {claims} is in use on a node that cannot take the pod"
        remedy = (
            "to move, scale all that mounts it to 0, and back once those pods are gone; "
            "to run on two nodes at once, use ReadWriteMany storage"
        )
    elif pod.claims and any(words in said for words in _VOLUME_OUT_OF_REACH):
        reason, claims = "VolumeOutOfReach", " or ".join(sorted(pod.claims))
        cause = f"the volume of claim {claims} cannot be attached to any node that has room for the pod"
        remedy = (
            "make room near the volume, or use a new claim: name another if this one is yours, "
            "or else change storage.size or storage.storageClassName"
        )
    elif device and f"Insufficient {device}" in said:
        reason, cause = "WaitingForDevice", f"waiting for a free {device}"
        remedy = "free or add one, or during a change let an old pod go first with rollout.maxUnavailable: 1"
    else:
        reason, cause = "Unschedulable", "no node can take the pod"
        remedy = "add a node, ask for less in engine.resources, or allow more nodes in podTemplate"
    return Finding(Phase.PENDING, reason, f"{cause} ({said}): {remedy}", Severity.HELD_UP)


def step_failure(pod: Pod, container: str, ended: Exit, phase: Phase) -> Finding:
    """Of the inspect or the fetch step."""
    report = Report.decode(ended.message)
    if report and (failure := report.failure):
        severity = Severity.FAILED if failure.permanent else Severity.HELD_UP
        return Finding(phase, failure.reason, failure.message, severity)
    if ended.code in _STOPPED and ended.reason != "OOMKilled":
        return Finding(phase, "Interrupted", f"the {container} step was stopped, and will go on", Severity.HELD_UP)
    return _unexplained(pod, container, ended, phase)


def downloading(pod: Pod) -> Finding | None:
    progress = pod.answer if pod.container(FETCH).running and isinstance(pod.answer, Progress) else None
    if progress is None or progress.stage is Stage.WAITING:
        return None
    message = f"{progress.stage.lower()} {progress.percent}% of {format_bytes(progress.total_bytes)}"
    download = Download(done_bytes=progress.done_bytes, total_bytes=progress.total_bytes)
    if progress.stage is Stage.CONVERTING:
        return Finding(Phase.CONVERTING, "Converting", message, download=download)
    return Finding(Phase.FETCHING, "Downloading", message, download=download)


def _fetching(pod: Pod) -> Finding | None:
    fetch = pod.container(FETCH)
    if fetch.exit and fetch.exit.code == 0:
        return None
    if progress := downloading(pod):
        return progress
    if (prepared := pod.container(PREPARE).exit) and prepared.code:
        return _unexplained(pod, PREPARE, prepared, Phase.PENDING)
    if fetch.exit:
        return step_failure(pod, FETCH, fetch.exit, Phase.FETCHING)
    if fetch.running:
        return Finding(Phase.FETCHING, "Downloading", "downloading the model")
    return STARTING_POD


def _crashed(pod: Pod) -> Finding | None:
    """A crash is reported until its container is well again, so that status does not blink with each restart."""
    engine, runtime = pod.container(ENGINE), pod.container(RUNTIME)
    if runtime.exit and not (runtime.running and pod.runtime):
        return _unexplained(pod, RUNTIME, runtime.exit, Phase.STARTING)
    if engine.exit and not engine.started:
        if engine.exit.reason != "OOMKilled" and (known := explain_exit(engine.exit.code, pod.engine_log)):
            return Finding(Phase.STARTING, known.reason, known.message, Severity.FAILED)
        return _unexplained(pod, ENGINE, engine.exit, Phase.STARTING)
    return None


def _starting(pod: Pod) -> Finding:
    status = pod.runtime
    if status and status.problem and status.problem.reason == HUNG:
        return Finding(Phase.STARTING, HUNG, status.problem.message, Severity.HELD_UP)  # The kubelet restarts it.
    if status and status.problem:
        return Finding(Phase.WARMING, status.problem.reason, status.problem.message, Severity.FAILED)
    if status and status.state in (State.WARMING, State.READY):
        return Finding(Phase.WARMING, "Warming", "generating the warmup requests")
    if pod.container(ENGINE).running:
        return Finding(Phase.STARTING, "LoadingModel", "the engine is loading the model")
    return Finding(Phase.STARTING, "StartingEngine", "pulling and starting the engine's image")


def _unexplained(pod: Pod, container: str, ended: Exit, phase: Phase) -> Finding:
    if ended.reason == "OOMKilled":
        remedy = _MORE_MEMORY.get(container, "check the memory of the node")
        return Finding(phase, "OutOfMemory", f"the {container} container ran out of memory: {remedy}", Severity.FAILED)
    if ended.reason == "StartError":
        remedy = f"check {_IMAGE_FIELD.get(container, _OUR_IMAGE)}"
        message = f"the {container} container cannot start: {ended.message[-300:]}: {remedy}"
        return Finding(phase, "WrongImage", message, Severity.FAILED)
    logs = f"kubectl logs {pod.name} -c {container}{'' if pod.job else ' -p'}"
    message = f"the {container} container exited with code {ended.code}: see {logs}"
    return Finding(phase, f"{container.title().replace('-', '')}Crashed", message, Severity.FAILED)


def rejected(said: str) -> Finding:
    """The API server refused to create a pod."""
    # Each try has a new pod name, which would make each a new message.
    cause = said.partition("is forbidden: ")[2] or said
    message = f"the namespace refuses the pod ({cause}): change its quota or policy, or what the spec asks for"
    return Finding(Phase.PENDING, "PodRejected", message, Severity.FAILED)
