"""The canary: a revision that runs beside the serving one, in replicas of its own, on a share of the conversations.

While `rollout.canary` is set, the serving side is planned as if there were no candidate. Once it is removed, the
candidate takes the usual way into the serving Deployment, and the canary keeps its conversations until it has arrived.
Which revision the canary runs, and with what weight, is in that revision's record.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto

from textgen_crds.status import Phase
from textgen_operator.children.api_keys import with_keys
from textgen_operator.children.canary import as_canary
from textgen_operator.children.config_map import live_config
from textgen_operator.children.deployment import Pace
from textgen_operator.findings import MAKING_ROOM, WAITING_FOR_DEVICE, Diagnosis, Finding, Severity
from textgen_operator.kube.objects import Manifest
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import CanaryRun, Revision
from textgen_operator.observe.shape import Shape, shape_of, variant_of
from textgen_operator.plan.candidate import Proposal
from textgen_operator.plan.capacity import Shortage, shortage_of
from textgen_operator.plan.deployed import Deployed, rollout_of
from textgen_operator.plan.history import History
from textgen_operator.plan.jobs import Work
from textgen_operator.plan.progress import progress_of, rejected_settings
from textgen_runtime.protocol.pod import ENGINE_HUNG

# The serving side answers for a canary that is being replaced, so no spare device is needed.
_ALL_AT_ONCE = Pace(0, "100%")
_REPLACING = Finding(Phase.PENDING, "Replacing", "waiting for the last canary's device or quota")
_YIELDING = Finding(
    Phase.PENDING,
    WAITING_FOR_DEVICE,
    "the serving revision is short of devices or quota, and comes first",
    Severity.HELD_UP,
)


class Role(Enum):
    STANDING = auto()
    """The spec asks for it."""
    PROMOTED = auto()
    """Its revision is taking over the serving side."""
    DROPPED = auto()
    """Nothing asks for it, but it is all that answers."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Canary:
    role: Role
    deployed: Deployed
    replicas: int
    """How many are run, which is fewer than the spec's while the serving side needs the devices."""
    ready: int
    run: CanaryRun

    @property
    def revision(self) -> Revision:
        return self.deployed.revision


def _is_held(observed: Observed, history: History) -> bool:
    """Whether the candidate is to stay off the serving side. A first revision has nothing to stand beside."""
    serving, candidate = history.serving, history.candidate
    if not (observed.controls.rollout.canary and serving and candidate) or candidate.record.failure:
        return False
    return serving.label != candidate.label or not serving.content.settings.same_as(candidate.content.settings)


def serving_side(observed: Observed, history: History) -> History:
    """Returns the history by which the serving pods are planned, and judged."""
    return history.without_candidate() if _is_held(observed, history) else history


def keeping_canary(observed: Observed, before: History, proposal: Proposal) -> Proposal:
    """A spec that is invalid, or is still being inspected, leaves a standing canary as it is."""
    stands = _is_held(observed, before) and before.candidate is before.canary
    if stands and proposal.work.finding and not proposal.history.candidate:
        return replace(proposal, history=before)
    return proposal


def covered(observed: Observed, history: History) -> Observed:
    """Returns what the serving side is planned by. A promoted canary counts as surge, so an old pod may go."""
    rollout, canary = observed.controls.rollout, history.canary
    is_promoted = canary and canary is history.candidate and not canary.record.failure and not rollout.canary
    can_cover = observed.routes_traffic and any(pod.ready for pod in observed.canaries)
    if not (is_promoted and can_cover) or rollout.allows_missing:
        return observed
    return observed.with_controls(rollout=rollout.model_copy(update={"max_unavailable": None}))


def follow_canary(
    observed: Observed, diagnosis: Diagnosis, history: History, stable: Deployed | None, *, may_begin: bool
) -> Canary | None:
    """`may_begin` says that nothing keeps the candidate from getting pods."""
    if not stable:
        return None
    last, wanted = history.canary, history.candidate if _is_held(observed, history) else None
    if last and last is not wanted and (staying := _staying(observed, diagnosis, history, last, stable)):
        return staying
    if not wanted:
        return None
    has_pods = last is wanted or (last is not None and last.label == wanted.label and not observed.refusals)
    return _standing(observed, diagnosis, wanted, stable) if may_begin or has_pods else None


def noting(history: History, canary: Canary | None) -> History:
    return history.with_canary(canary.revision, canary.run) if canary else history.with_canary(None, None)


def _standing(observed: Observed, diagnosis: Diagnosis, revision: Revision, stable: Deployed) -> Canary:
    spec, before = observed.controls.rollout.canary, revision.record.canary or CanaryRun()
    assert spec
    replicas = wanted = spec.replicas if observed.controls.replicas else 0
    deployed, ready = _deploying(observed, diagnosis, revision, wanted)
    if _contended(observed, stable, deployed.shape):
        # A pod that answers no one must not take, or keep, what a serving pod waits for.
        replicas = min(wanted, ready) if spec.weight or observed.ready else 0
    if replicas < wanted and deployed.progress.finding.severity is not Severity.FAILED:
        deployed = replace(deployed, progress=replace(deployed.progress, finding=_YIELDING))

    fails = _fails(deployed)
    # When both sides start together, as at a wake, the first to be ready would get every request that was held.
    is_early = not (before.weight or observed.ready or stable.progress.finding.severity)
    carries = bool(replicas and ready and observed.routes_traffic) and not (fails or is_early)
    run = before.model_copy(update={"weight": spec.weight if carries else 0, "is_up": carries or before.is_up})
    if fails and before.is_up:
        cause = f"{deployed.progress.finding.reason}: {deployed.progress.finding.message}"
        run = CanaryRun(breakdowns=before.breakdowns + 1, last_breakdown=cause)
    return Canary(role=Role.STANDING, deployed=deployed, replicas=replicas, ready=ready, run=run)


def _staying(
    observed: Observed, diagnosis: Diagnosis, history: History, revision: Revision, stable: Deployed
) -> Canary | None:
    """Returns the canary that the spec no longer asks for, for as long as callers need it. It starts no more pods."""
    run, replicas = revision.record.canary, observed.controls.replicas
    deployed, ready = _deploying(observed, diagnosis, revision, sum(pod.ready for pod in observed.canaries))
    if not (run and replicas and ready) or _fails(deployed) or _is_in_the_way(observed, stable, deployed.shape):
        return None
    is_arriving = revision is history.candidate and not revision.record.failure
    is_filling = revision is history.serving and len(observed.ready) < replicas
    if is_arriving or (is_filling and not (observed.ready and stable.progress.finding.severity)):
        # The weight only rises, since the serving side may still answer a conversation with the old revision.
        run = run.model_copy(update={"weight": max(run.weight, _share_of_pods(observed, stable, ready))})
        return Canary(role=Role.PROMOTED, deployed=deployed, replicas=ready, ready=ready, run=run)
    if run.weight and not observed.ready:
        return Canary(role=Role.DROPPED, deployed=deployed, replicas=ready, ready=ready, run=run)
    return None


def _deploying(observed: Observed, diagnosis: Diagnosis, revision: Revision, replicas: int) -> tuple[Deployed, int]:
    """Returns what the canary's replicas are told, and how many of them answer with the spec's keys."""
    side, template = observed.of_canary(replicas), _template(observed, revision)
    shape, variant = shape_of(template), variant_of(template)
    is_replacing = any(pod.component == side.component and pod.stops_by for pod in observed.pods)
    progress = progress_of(side, diagnosis, shape, _REPLACING if is_replacing else None)
    pods, files = side.servers_of(variant), {variant.live_file: live_config(revision.content.settings, side.controls)}
    if rejected := rejected_settings(pods, files):
        progress = replace(progress, finding=rejected)
    deployed = Deployed(
        revision=revision,
        template=template,
        shape=shape,
        rollout=rollout_of(side, template),
        pace=_ALL_AT_ONCE,
        progress=progress,
        preflight=Work(),
        again_in=None,
    )
    return deployed, sum(pod.ready for pod in pods)


def _template(observed: Observed, revision: Revision) -> Manifest:
    return as_canary(with_keys(revision.pods.template, observed.controls.secret))


def _fails(deployed: Deployed) -> bool:
    finding = deployed.progress.finding
    return finding.severity is Severity.FAILED or finding.reason == ENGINE_HUNG


def _share_of_pods(observed: Observed, stable: Deployed, ready: int) -> int:
    """Returns the weight at which the canary makes up for the serving pods that are gone, or about to go."""
    left = len(observed.ready) if stable.rollout.floor is None else min(len(observed.ready), stable.rollout.floor)
    return math.ceil(100 * ready / (ready + left)) if left < observed.controls.replicas else 0


def _contended(observed: Observed, stable: Deployed, canary: Shape) -> Shortage | None:
    """Returns what a pod of the serving side lacks, if a pod of the canary takes some of that."""
    shortage = shortage_of(observed, stable.rollout.variant)
    if shortage and shortage.placement in (None, canary.placement) and any(map(canary.amounts.get, shortage.amounts)):
        return shortage
    return None


def _is_in_the_way(observed: Observed, stable: Deployed, canary: Shape) -> bool:
    """Whether the serving side has waited long enough for what only the canary can give up."""
    shortage, rollout = _contended(observed, stable, canary), observed.controls.rollout
    starting = any(pod.has_node and not pod.ready for pod in observed.servers_of(stable.rollout.variant))
    if not shortage or starting or stable.progress.finding.reason == MAKING_ROOM:
        return False
    forbids_outage = rollout.max_unavailable is not None and not rollout.allows_missing
    is_overdue = observed.seconds_since(shortage.since) >= rollout.surge_wait_seconds
    return is_overdue and (bool(observed.ready) or not forbids_outage)
