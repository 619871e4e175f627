"""From a plan to the one finding about the service as a whole."""

from dataclasses import dataclass, replace

from textgen_crds.status import Phase
from textgen_operator.findings import SERVING, STARTING_POD, Finding, Severity, no_api_keys
from textgen_operator.kube.names import ENGINE, RUNTIME
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Revision
from textgen_operator.plan.deployed import Deployed
from textgen_operator.plan.planner import Plan
from textgen_operator.plan.progress import lags, rejected_settings
from textgen_operator.plan.verdict import ROLLED_BACK
from textgen_operator.status.sleep import holds_requests, idle, waking

_STOPPED = Finding(Phase.STOPPED, "ScaledToZero", "replicas is 0")


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    finding: Finding
    about: Revision | None
    """The revision that the finding is about, unless it is about a spec that has none."""
    has_weights: bool = False
    """A pod of the current spec has its weights."""
    serves: bool = False
    """All traffic gets the current spec, as it also does at 0 replicas: Flux and Helm wait for this."""
    progressing: bool = True


def assess(observed: Observed, plan: Plan) -> Assessment:
    pods = _of_pods(observed, plan, plan.deployed) if plan.deployed else None
    if not (obstacle := plan.obstacle or _given_up(observed, plan, pods)):
        assert pods  # A spec that nothing holds up is deployed.
        return _with_warnings(observed, plan, pods)
    if pods and pods.finding.severity > obstacle.severity:
        return Assessment(finding=pods.finding, about=pods.about)
    if pods and pods.finding.severity and not observed.answering and plan.history.serving:
        obstacle = replace(obstacle, message=f"{pods.finding.message}; and {obstacle.message}")
    has_weights = bool(pods and pods.has_weights and _changes_only_settings(plan))
    candidate = plan.history.candidate
    is_past = plan.obstacle is not None and candidate is not None and candidate.record.failure is not None
    return Assessment(finding=obstacle, about=None if is_past else candidate, has_weights=has_weights)


def _with_warnings(observed: Observed, plan: Plan, pods: Assessment) -> Assessment:
    """Once the pods serve or sleep, a finding about the routers or a warning of the plan takes their place."""
    if pods.finding is not SERVING and pods.finding.phase is not Phase.IDLE:
        return pods
    if finding := plan.routes.finding:
        routed = observed.routes_traffic and any(pod.ready for pod in observed.routers)
        phase = finding.phase if observed.ready else Phase.PENDING
        return replace(pods, finding=replace(finding, phase=phase), serves=routed, progressing=not routed)
    return replace(pods, finding=plan.warning or pods.finding)


def _changes_only_settings(plan: Plan) -> bool:
    serving, candidate = plan.history.serving, plan.history.candidate
    return bool(serving and candidate and serving.label == candidate.label)


def _is_proven(plan: Plan, deployed: Deployed) -> bool:
    """Whether a new pod would get only what has served before."""
    serving, candidate = plan.history.serving, plan.history.candidate
    has_new_settings = _changes_only_settings(plan) and not (candidate and candidate.record.failure)
    return serving is not None and deployed.revision.label == serving.label and not has_new_settings


def _given_up(observed: Observed, plan: Plan, pods: Assessment | None) -> Finding | None:
    """Returns why the candidate was given up, if it was, and how far the last good revision is back."""
    serving, candidate = plan.history.serving, plan.history.candidate
    if not (serving and candidate and (failure := candidate.record.failure)):
        return None
    if failure.reason != ROLLED_BACK:
        return Finding(Phase.READY, failure.reason, failure.message, Severity.FAILED)
    failed = f"revision {candidate.number} failed ({failure.message})"
    if pods and observed.controls.replicas and not observed.ready:
        message = f"{failed}, and revision {serving.number} is coming back"
        return Finding(pods.finding.phase, "RollingBack", message, pods.finding.severity)
    remedy = "change the spec, or give textgen.dev/restart a new value to try it again"
    return Finding(
        Phase.READY, ROLLED_BACK, f"{failed}, and revision {serving.number} is back: {remedy}", Severity.FAILED
    )


def _of_pods(observed: Observed, plan: Plan, deployed: Deployed) -> Assessment:
    """Says how far the pods are from enough of the deployed variant, serving its live config."""
    replicas, finding = observed.controls.replicas, deployed.progress.finding
    about = plan.history.candidate if _changes_only_settings(plan) else deployed.revision
    state = Assessment(finding=finding, about=about, has_weights=deployed.progress.has_weights)
    is_proven = _is_proven(plan, deployed)
    if observed.asleep and is_proven:
        return replace(state, finding=idle(observed, deployed.revision), serves=True, progressing=False)
    if observed.asleep:
        return replace(state, finding=STARTING_POD)
    if replicas and is_proven and not observed.ready and holds_requests(observed, plan):
        return replace(state, finding=waking(finding), serves=True, progressing=False)
    if replicas == 0:
        stopped = finding if finding.severity else _STOPPED
        return replace(state, finding=stopped, serves=stopped is _STOPPED, progressing=False)
    if deployed.rollout.closed_at and observed.lacking_keys:
        message = (
            f"the pods that lack the new API keys let no one in, and none has replaced them yet: {finding.message}"
        )
        return replace(
            state, finding=replace(finding, message=message, severity=max(finding.severity, Severity.HELD_UP))
        )

    current = observed.servers_of(deployed.rollout.variant)
    ready = sum(pod.ready for pod in current)
    change = _unfinished_change(observed, plan, deployed) if ready else None
    if finding.severity or not ready:
        return replace(state, serves=bool(ready) and not change)
    if change:
        return replace(state, finding=change)
    if ready < replicas:
        detail = (STARTING_POD if finding is SERVING else finding).message
        restarted = any(pod.container(name).exit for pod in current if not pod.ready for name in (ENGINE, RUNTIME))
        reason = "Recovering" if restarted else "ScalingUp"
        partly = replace(finding, phase=Phase.READY, reason=reason, message=f"{ready} of {replicas}: {detail}")
        return replace(state, finding=partly, serves=True)
    return replace(state, finding=SERVING, serves=True, progressing=False)


def _unfinished_change(observed: Observed, plan: Plan, deployed: Deployed) -> Finding | None:
    current = [pod for pod in observed.ready if pod.variant == deployed.rollout.variant]
    if rejected := rejected_settings(current, plan.files):
        return rejected
    if len(current) < len(observed.ready):
        return Finding(Phase.READY, "RollingOut", "replacing the old pods")
    if any(pod.runtime and pod.runtime.has_keys is False for pod in current):
        return no_api_keys(observed.controls.secret)
    if lagging := next((pod for pod in current if lags(pod, plan.files)), None):
        logs = f"kubectl logs -n {lagging.namespace} {lagging.name} -c {RUNTIME}"
        return Finding(Phase.READY, "Reloading", "the pods are trying the new settings", logs=logs)
    return None
