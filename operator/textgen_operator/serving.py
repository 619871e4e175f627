"""From the findings about each pod to one finding about the service. Pure."""

from dataclasses import replace

from textgen_crds.status import Phase
from textgen_operator.diagnose import HUNG, SERVING, STARTING_POD, Finding, Severity, diagnose, rejected
from textgen_operator.memory import KeptTemplate
from textgen_operator.names import ENGINE, RUNTIME
from textgen_operator.objects import Kind, condition
from textgen_operator.observed import Observed
from textgen_operator.pods import Pod
from textgen_operator.reload import lags
from textgen_operator.status import Assessment
from textgen_runtime.config.resolve import Resolved
from textgen_runtime.protocol.pod import digest

_PHASES = list(Phase)
_MAKING_ROOM = Finding(
    Phase.PENDING, "MakingRoom", "no device is free: after rollout.surgeWaitSeconds an old pod gives way"
)


def assess(observed: Observed, resolved: Resolved, kept: KeptTemplate, *, makes_room: bool = False) -> Assessment:
    """How far the pods are from enough of this template, serving the spec's live config."""
    template, replicas = kept.label, resolved.service.spec.replicas
    if replicas == 0:
        idle = Finding(Phase.PENDING, "ScaledToZero", "replicas is 0")
        return Assessment(finding=idle, weights=idle, progressing=False)

    current = [pod for pod in observed.servers if pod.template == template]
    findings = [
        _MAKING_ROOM if makes_room and pod.unschedulable else diagnose(pod, resolved.device.resource) for pod in current
    ]
    has_weights = any(_PHASES.index(finding.phase) >= _PHASES.index(Phase.STARTING) for finding in findings)
    if len(current) < replicas and (refusal := _refusal(observed)):
        findings.append(refusal)
    if all(finding is STARTING_POD for finding in findings):
        findings += [_evicted(pod) for pod in observed.pods if pod.template == template and pod.eviction][:1]

    # The worst, and among equals the pod that is furthest behind.
    finding = max(findings, key=lambda each: (each.severity, -_PHASES.index(each.phase)), default=STARTING_POD)
    if finding.reason == "EngineCrashed" and _follows_a_hang(observed, current):
        finding = Finding(Phase.STARTING, HUNG, "the engine hung, and is loading the model again", Severity.HELD_UP)
    weights = None if has_weights else finding
    ready = sum(pod.ready for pod in current)
    change = _unfinished_change(observed, template, digest(resolved.live.dump())) if ready else None
    if finding.severity or not ready:
        return Assessment(finding=finding, weights=weights, serves=bool(ready) and not change)
    if change:
        return Assessment(finding=change, weights=None)
    if ready < replicas:
        detail = (STARTING_POD if finding is SERVING else finding).message
        restarted = any(pod.container(name).exit for pod in current if not pod.ready for name in (ENGINE, RUNTIME))
        reason = "Recovering" if restarted else "ScalingUp"
        partly = replace(finding, phase=Phase.READY, reason=reason, message=f"{ready} of {replicas}: {detail}")
        return Assessment(finding=partly, weights=None, serves=True)
    return Assessment(finding=SERVING, weights=None, serves=True, progressing=False)


def _unfinished_change(observed: Observed, template: str, live: str) -> Finding | None:
    serving = [pod for pod in observed.servers if pod.ready]
    for pod in serving:
        if pod.runtime and pod.runtime.rejected_digest == live:
            message = f"{pod.runtime.rejection}; the pods keep their earlier settings until this is mended"
            return Finding(Phase.READY, "ConfigRejected", message, Severity.FAILED)
    if any(pod.template != template for pod in serving):
        return Finding(Phase.READY, "RollingOut", "replacing the old pods")
    if any(lags(pod, live) for pod in serving):
        return Finding(Phase.READY, "Reloading", "the pods are reading the new settings")
    return None


def _follows_a_hang(observed: Observed, pods: list[Pod]) -> bool:
    """A container that its liveness probe ended looks like one that crashed. Only our last status tells them apart."""
    hung = any(old.type == "Ready" and old.reason == HUNG for old in observed.status.conditions)
    return hung and all(pod.container(ENGINE).waiting_reason != "CrashLoopBackOff" for pod in pods)


def _refusal(observed: Observed) -> Finding | None:
    failure = condition(observed.children.get(Kind.DEPLOYMENT, {}), "ReplicaFailure")
    return rejected(failure.get("message", "")) if failure.get("status") == "True" else None


def _evicted(pod: Pod) -> Finding:
    message = f"pod {pod.name} was evicted, and is being replaced: {pod.eviction}"
    return Finding(Phase.PENDING, "Evicted", message, Severity.HELD_UP)
