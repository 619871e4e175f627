"""What each pod is doing, or what is wrong with it and how to mend it."""

import signal
from dataclasses import replace

from textgen_crds.quantity import format_bytes
from textgen_crds.status import Download, Phase
from textgen_operator.findings import EVICTED, REFUSED_BY_NODE, SERVING, STARTING_POD, Diagnosis, Finding, Severity
from textgen_operator.kube.names import ENGINE, FETCH, FETCH_ADAPTERS, INSPECT, OWN_CONTAINERS, PREPARE, RUNTIME
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.pods import Blocker, Exit, Pod
from textgen_operator.status.admission import rejected, without_node, without_volume
from textgen_operator.status.groups import group_finding
from textgen_runtime.engines.failures import explain_exit
from textgen_runtime.protocol.pod import CONFIG_REJECTED, ENGINE_HUNG, State
from textgen_runtime.protocol.weights import Progress, Report, Stage

_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_STOPPED = {128 + signal.SIGKILL, 128 + signal.SIGTERM}
_START_FAILURES = {"CreateContainerConfigError", "CreateContainerError"}
_PATIENT_RESTARTS = 3  # of the fetch step, after which a passing failure counts as a lasting one

# For each container: where its image is set, and what to do when it runs out of memory.
_IMAGE_FIELD = {
    **dict.fromkeys((*OWN_CONTAINERS, FETCH_ADAPTERS), "runtime.image or the chart's image"),
    ENGINE: "engine.image",
}
_MORE_MEMORY = {
    ENGINE: "raise the memory in engine.resources, or use a smaller model",
    RUNTIME: "raise the memory in runtime.resources, or lower limits.maxBodyBytes",
    FETCH_ADAPTERS: f"raise the memory of the init container {FETCH} in podTemplate, which it takes too",
}


# What a pod waits for, the field that brought it, and the seconds for which that is normal.
_WAITS = {
    Blocker.SCHEDULER: ("the scheduler {} to place it", "podTemplate.spec.schedulerName", 60),
    Blocker.INIT_CONTAINER: ("its init container {}", "podTemplate.spec.initContainers", 1800),
    Blocker.CONTAINER: ("its container {} to be ready", "podTemplate.spec.containers", 60),
    Blocker.READINESS_GATE: ("its readiness gate {}", "podTemplate.spec.readinessGates", 60),
}


def diagnose(observed: Observed) -> Diagnosis:
    was_hung = any(old.type == "Ready" and old.reason == ENGINE_HUNG for old in observed.resource.status.conditions)

    def of_server(pod: Pod) -> Finding:
        return _overdue(pod, observed) or _server(pod, was_hung=was_hung)

    pods = {pod.name: of_server(pod) if pod.variant else _job(pod) for pod in observed.pods if not pod.is_router}
    pods |= {pod.name: relay_fault(pod, _MORE_MEMORY[RUNTIME]) for pod in observed.routers}
    pods |= {group.pod.name: group_finding(group, of_server, observed.now) for group in observed.groups}
    rejections = [job.rejection for job in observed.jobs if job.rejection]
    for deployment in filter(None, [observed.deployment, observed.canary_deployment]):
        rejections += deployment.rejections.values()
    return Diagnosis(
        pods={name: finding for name, finding in pods.items() if finding},
        rejections={rejection.by: rejected(rejection) for rejection in rejections},
        claims={name: finding for name, claim in observed.claims.items() if (finding := without_volume(claim))},
    )


def relay_fault(pod: Pod, more_memory: str) -> Finding | None:
    """Returns why a pod that runs the router's program does not start, or keeps dying."""
    runtime = pod.container(RUNTIME)
    if not runtime.exit or (runtime.running and pod.router):
        return _cannot_start(pod)
    if runtime.exit.reason == "OOMKilled":
        return Finding(
            Phase.PENDING, "OutOfMemory", f"pod {pod.name} ran out of memory: {more_memory}", Severity.FAILED
        )
    return _unexplained(pod, RUNTIME, runtime.exit, Phase.PENDING)


def _overdue(pod: Pod, observed: Observed) -> Finding | None:
    if not pod.wait or pod.gone or not pod.variant:
        return None
    what, field, seconds = _WAITS[pod.wait.blocker]
    if observed.seconds_since(pod.wait.since) < seconds:
        return None
    message = f"pod {pod.name} is still waiting for {what.format(pod.wait.name)}: check {field}"
    return Finding(Phase.STARTING if pod.ip else Phase.PENDING, "PodNotReady", message, Severity.HELD_UP)


def _server(pod: Pod, *, was_hung: bool) -> Finding:
    if pod.ending and pod.ending.was_refused:  # Without the pod's name, which may change many times a second.
        message = f"the node {pod.node} refused a pod, which is being replaced: {pod.ending.cause}"
        return Finding(Phase.PENDING, REFUSED_BY_NODE, message, Severity.HELD_UP)
    if pod.ending:
        message = f"pod {pod.name} was evicted, and is being replaced: {pod.ending.cause}"
        return Finding(Phase.PENDING, EVICTED, message, Severity.HELD_UP)
    if pod.ready:
        return SERVING
    finding = _cannot_start(pod) or _fetching(pod) or _crashed(pod) or _starting(pod)
    # A container that its liveness probe ended looks like one that crashed. Only our last status tells them apart.
    if was_hung and finding.reason == "EngineCrashed" and pod.container(ENGINE).waiting_reason != "CrashLoopBackOff":
        return Finding(Phase.STARTING, ENGINE_HUNG, "the engine hung, and is loading the model again", Severity.HELD_UP)
    return finding


def _job(pod: Pod) -> Finding | None:
    for name in OWN_CONTAINERS:
        ended = pod.container(name).exit
        if ended and ended.code and name == ENGINE:
            return _engine_failure(pod, ended, ended.message)
        if ended and ended.code:
            return _step_failure(pod, name, ended, Phase.PENDING if name == INSPECT else Phase.FETCHING)
    return _cannot_start(pod) or _downloading(pod)


def _cannot_start(pod: Pod) -> Finding | None:
    if unplaced := without_node(pod):
        return unplaced
    if pod.warning:
        return Finding(
            Phase.PENDING, "PodSetupFailed", f"pod {pod.name} cannot be set up: {pod.warning}", Severity.HELD_UP
        )
    for name, container in pod.containers.items():
        if container.waiting_reason in _PULL_FAILURES:
            # Without the kubelet's words, which alternate between the error and the back-off.
            message = f"cannot pull {container.image}: check {_image_field(name)}, and the pull secrets"
            describe = f"kubectl describe pod -n {pod.namespace} {pod.name}"
            return Finding(Phase.PENDING, "ImagePullFailed", message, Severity.FAILED, logs=describe)
        if container.waiting_reason in _START_FAILURES:
            message = f"the {name} container cannot start: {container.waiting_message}"
            if "runAsNonRoot" in container.waiting_message:
                message += (
                    ": nothing assigned it a user, so set the chart's fixedIds: true, or runAsUser in podTemplate"
                )
            return Finding(Phase.PENDING, "ContainerConfigError", message, Severity.FAILED)
    return None


def _step_failure(pod: Pod, container: str, ended: Exit, phase: Phase) -> Finding:
    """Returns why the inspect or the fetch step failed."""
    report = Report.decode(ended.message)
    if report and (failure := report.failure):
        severity = Severity.FAILED if failure.permanent else Severity.HELD_UP
        return Finding(phase, failure.reason, failure.message, severity)
    if ended.code in _STOPPED and ended.reason != "OOMKilled":
        return Finding(phase, "Interrupted", f"the {container} step was stopped, and will go on", Severity.HELD_UP)
    return _unexplained(pod, container, ended, phase)


def _downloading(pod: Pod) -> Finding | None:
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
    if progress := _downloading(pod):
        return progress
    if (prepared := pod.container(PREPARE).exit) and prepared.code:
        return _unexplained(pod, PREPARE, prepared, Phase.PENDING)
    if fetch.exit:
        failure = _step_failure(pod, FETCH, fetch.exit, Phase.FETCHING)
        return replace(failure, severity=Severity.FAILED) if fetch.restarts >= _PATIENT_RESTARTS else failure
    if fetch.running:
        return Finding(Phase.FETCHING, "Downloading", "downloading the model")
    return _added_container_failure(pod) or STARTING_POD


def _crashed(pod: Pod) -> Finding | None:
    """A crash is reported until its container is well again, so that status does not blink with each restart."""
    engine, runtime = pod.container(ENGINE), pod.container(RUNTIME)
    if runtime.exit and not (runtime.running and pod.runtime):
        return _unexplained(pod, RUNTIME, runtime.exit, Phase.STARTING)
    if engine.exit and not engine.started:
        return _engine_failure(pod, engine.exit, pod.engine_log)
    return _added_container_failure(pod)


def _added_container_failure(pod: Pod) -> Finding | None:
    """A container from podTemplate that keeps dying keeps the pod from starting, or from turning ready."""
    for name, container in pod.containers.items():
        if name not in OWN_CONTAINERS and container.exit and container.waiting_reason == "CrashLoopBackOff":
            return replace(_unexplained(pod, name, container.exit, Phase.PENDING), reason="ContainerCrashed")
    return None


def _engine_failure(pod: Pod, ended: Exit, log: str) -> Finding:
    if ended.reason != "OOMKilled" and (known := explain_exit(ended.code, log)):
        return Finding(Phase.STARTING, known.reason, known.message, Severity.FAILED)
    return _unexplained(pod, ENGINE, ended, Phase.STARTING)


def _starting(pod: Pod) -> Finding:
    status = pod.runtime
    problem = status.problem if status else None
    if problem and problem.reason == ENGINE_HUNG:
        return Finding(Phase.STARTING, ENGINE_HUNG, problem.message, Severity.HELD_UP)  # The kubelet restarts it.
    if status and problem and problem.reason == CONFIG_REJECTED and not status.rejected_digest:
        return Finding(Phase.WARMING, "Reloading", "waiting for the pod to get its settings")
    if problem:
        return Finding(Phase.WARMING, problem.reason, problem.message, Severity.FAILED)
    if status and status.state in (State.WARMING, State.READY):
        return Finding(Phase.WARMING, "Warming", "generating the warmup requests")
    if pod.container(ENGINE).running:
        return Finding(Phase.STARTING, "LoadingModel", "the engine is loading the model")
    return Finding(Phase.STARTING, "StartingEngine", "pulling and starting the engine's image")


def _unexplained(pod: Pod, container: str, ended: Exit, phase: Phase) -> Finding:
    if ended.reason == "OOMKilled":
        remedy = _MORE_MEMORY.get(container, "raise its memory in podTemplate, or check that of the node")
        return Finding(phase, "OutOfMemory", f"the {container} container ran out of memory: {remedy}", Severity.FAILED)
    if ended.reason == "StartError":
        message = f"the {container} container cannot start: {ended.message[-300:]}: check {_image_field(container)}"
        return Finding(phase, "WrongImage", message, Severity.FAILED)
    logs = f"kubectl logs -n {pod.namespace} {pod.name} -c {container}{'' if pod.job else ' -p'}"
    message = f"the {container} container of pod {pod.name} exited with code {ended.code}"
    return Finding(phase, f"{container.title().replace('-', '')}Crashed", message, Severity.FAILED, logs=logs)


def _image_field(container: str) -> str:
    return _IMAGE_FIELD.get(container, f"the image of {container} in podTemplate")
