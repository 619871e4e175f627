"""What status says of a canary. One that stands and is well is what the spec asks for, so the service is Ready."""

from dataclasses import replace

from textgen_crds.status import CanaryStatus, Phase
from textgen_operator.findings import MAKING_ROOM, SERVING, STARTING_POD, Finding
from textgen_operator.observe.observed import Observed
from textgen_operator.plan.canary import Canary, Role, serving_side
from textgen_operator.plan.planner import Plan
from textgen_operator.plan.progress import lags
from textgen_operator.status.assessment import Assessment, assess

CANARY = "Canary"
_NO_DEVICE = (
    "no device or quota is free for its pod, and no serving pod gives way for a canary: "
    "free or add one, or lower replicas or rollout.canary.replicas"
)


def canary_status(observed: Observed, canary: Canary | None) -> CanaryStatus | None:
    if not canary:
        return None
    ready = f"{canary.ready}/{_wanted(observed, canary)}"
    return CanaryStatus(revision=canary.revision.number, weight=canary.run.weight, ready=ready)


def assess_both_sides(observed: Observed, plan: Plan) -> Assessment:
    if not (canary := plan.canary):
        return assess(observed, plan)
    if canary.role is not Role.STANDING:
        stable = assess(observed, plan)
        serves = stable.serves and not plan.history.candidate
        return replace(stable, finding=_leaving(canary, stable.finding), serves=serves)
    stable = assess(observed, replace(plan, history=serving_side(observed, plan.history)))
    stable = replace(stable, about=None if plan.obstacle else plan.history.serving)
    if plan.obstacle or not observed.controls.replicas:
        return stable
    own = _of_standing(observed, plan, canary)
    if stable.finding is SERVING or own.finding.severity > stable.finding.severity:
        return replace(own, serves=own.serves and stable.serves)
    return replace(stable, serves=own.serves and stable.serves)


def _wanted(observed: Observed, canary: Canary) -> int:
    spec = observed.controls.rollout.canary
    return spec.replicas if spec and canary.role is Role.STANDING and observed.controls.replicas else canary.replicas


def _of_standing(observed: Observed, plan: Plan, canary: Canary) -> Assessment:
    finding, wanted = canary.deployed.progress.finding, _wanted(observed, canary)
    state = Assessment(finding=finding, about=canary.revision, has_weights=canary.deployed.progress.has_weights)
    subject = f"the canary, revision {canary.revision.number},"
    share = f"{subject} gets {f'{canary.run.weight}% of the conversations' if canary.run.weight else 'no traffic'}"
    if finding.severity or not canary.ready:
        # The usual remedy, that an old pod go first, does not work for a canary.
        cause = _NO_DEVICE if finding.suggests_giving_way else finding.message
        is_coming_back = canary.run.is_up and not finding.severity  # as after an eviction, or at a wake
        return replace(state, finding=replace(finding, message=f"{share}: {cause}"), serves=is_coming_back)
    if canary.ready < wanted:
        detail = (STARTING_POD if finding is SERVING else finding).message
        message = f"{share}, with {canary.ready} of {wanted} replicas: {detail}"
        return replace(
            state, finding=replace(finding, phase=Phase.READY, reason="ScalingUp", message=message), serves=True
        )
    if any(lags(pod, plan.files) for pod in observed.canaries):
        return replace(state, finding=Finding(Phase.READY, "Reloading", f"{subject} is trying its new settings"))
    if plan.routes.lag:
        # Their config also changes when a pod comes or goes, which is no reason to stop being Ready.
        before = observed.resource.status
        was_ready = before.observed_generation == observed.resource.metadata.generation and any(
            (each.type, each.status) == ("Ready", "True") for each in before.conditions
        )
        waiting = Finding(Phase.READY, "Reloading", f"{share} once the routers have read that and found its pods")
        return replace(state, finding=waiting, serves=was_ready)
    message = f"{share}: remove rollout.canary to promote it, or revert the spec to drop it"
    return replace(state, finding=Finding(Phase.READY, CANARY, message), serves=True, progressing=False)


def _leaving(canary: Canary, finding: Finding) -> Finding:
    message = finding.message or "waiting for the serving pods"
    subject = f"the canary, revision {canary.revision.number},"
    if canary.role is Role.DROPPED:
        return replace(finding, message=f"{subject} answers until a serving pod is ready: {message}")
    if finding.reason == MAKING_ROOM:
        message = "no device or quota is free: after rollout.surgeWaitSeconds one old pod at a time gives up its own"
    share = f"{canary.run.weight}% of the conversations"
    return replace(finding, message=f"{subject} is being promoted, and has {share} meanwhile: {message}")
