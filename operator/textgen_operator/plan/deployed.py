"""What the Deployment is told once its revision is chosen: a template, a pace and the rollout's state."""

from dataclasses import dataclass, replace

from textgen_crds.status import Phase
from textgen_operator.children.api_keys import with_keys
from textgen_operator.children.deployment import Pace, pods_in
from textgen_operator.findings import MAKING_ROOM, Diagnosis, Finding, Severity
from textgen_operator.kube.objects import Manifest
from textgen_operator.observe.observed import Controls, Observed
from textgen_operator.observe.revisions import Revision, Rollout
from textgen_operator.observe.shape import Shape, shape_of, variant_of
from textgen_operator.plan.capacity import follow_surge
from textgen_operator.plan.history import History
from textgen_operator.plan.jobs import Work
from textgen_operator.plan.preflight import preflight
from textgen_operator.plan.progress import Progress, progress_of
from textgen_operator.plan.verdict import PATIENCE_SECONDS

_OPEN_SECONDS = 30  # how long a held-up rollout may leave pods open, and how long they then have to confirm closing


@dataclass(frozen=True, slots=True, kw_only=True)
class Deployed:
    revision: Revision
    template: Manifest
    """The revision's, with the spec's keys."""
    shape: Shape
    rollout: Rollout
    pace: Pace
    progress: Progress
    preflight: Work
    again_in: float | None
    makes_room: bool = False


def deploying(
    observed: Observed, diagnosis: Diagnosis, history: History, revision: Revision, *, proven: bool = False
) -> Deployed:
    template = with_keys(revision.pods.template, observed.controls.secret)
    shape, rollout = shape_of(template), rollout_of(observed, template)
    serving = history.serving
    last_good = serving.label if serving else None
    old = [pod for pod in observed.servers if pod.variant != rollout.variant]

    # Going back, and adding keys, do not wait for a preflight. Only giving way does.
    checking, proven = Work(), proven or rollout.proven
    if not proven and observed.controls.replicas and any(pod.ready or pod.template == last_good for pod in old):
        checking = preflight(observed, diagnosis, revision, template, serving)
        proven = checking.finding is None
    surge = follow_surge(observed, rollout.model_copy(update={"proven": proven}), last_good)
    progress = progress_of(observed, diagnosis, shape, _making_room(observed) if surge.makes_room else None)
    if checking.finding and (checking.finding.severity or progress.finding.severity is not Severity.FAILED):
        progress = replace(progress, finding=checking.finding)

    under_way = bool(old) or (serving is not None and revision.label != last_good)
    held_since = (rollout.held_since or observed.now) if under_way and progress.finding.severity else None
    rollout = _closing(observed, surge.rollout.model_copy(update={"held_since": held_since}), progress.finding)
    floors = [floor for floor in (surge.floor, _floor_without_closed(observed, rollout)) if floor is not None]
    return Deployed(
        revision=revision,
        template=template,
        shape=shape,
        rollout=rollout,
        pace=_pace(observed.controls, min(floors, default=None), unproven=checking.finding is not None),
        makes_room=surge.makes_room,
        progress=progress,
        preflight=checking,
        again_in=min(filter(None, [surge.again_in, *_deadlines(observed, rollout)]), default=None),
    )


def rollout_of(observed: Observed, template: Manifest) -> Rollout:
    variant, before = variant_of(template), observed.deployment.rollout if observed.deployment else None
    if before and before.variant == variant:
        return before
    began_at = observed.now.replace(microsecond=0)  # as exact as the times of pods
    return Rollout(variant=variant, began_at=began_at, closed_at=before.closed_at if before else None)


def _making_room(observed: Observed) -> Finding:
    if not observed.ready:
        return Finding(Phase.PENDING, MAKING_ROOM, "waiting for an old pod's device or quota")
    cost = "one old pod at a time stops and gives up its own"
    if len(observed.ready) == 1:
        cost = "the only pod stops, and the service is down until the new one is warm"
    remedy = "the new API keys need that" if observed.lacking_keys else "rollout.maxUnavailable: 0 forbids that"
    message = f"no device or quota is free for the new pod: after rollout.surgeWaitSeconds {cost}; {remedy}"
    return Finding(Phase.PENDING, MAKING_ROOM, message)


def _closing(observed: Observed, rollout: Rollout, finding: Finding) -> Rollout:
    """Pods that lack the spec's keys serve on while their replacement advances, and are closed when it does not."""
    overdue = rollout.held_since is not None and observed.seconds_since(rollout.held_since) >= _OPEN_SECONDS
    closed_at = rollout.closed_at or (observed.now if overdue or finding.severity is Severity.FAILED else None)
    variants = (pod.variant for pod in observed.pods if pod.variant and not pod.ending)  # Stopping pods stay closed.
    all_keyed = all(variant.enforces(observed.controls.secret) for variant in variants)
    return rollout.model_copy(update={"closed_at": None if all_keyed else closed_at})


def _floor_without_closed(observed: Observed, rollout: Rollout) -> int | None:
    """Closed pods are stopped if they turn away callers whom another pod would answer, or do not confirm closing."""
    if rollout.closed_at is None or not observed.lacking_keys:
        return None
    keyed = sum(pod not in observed.lacking_keys for pod in observed.ready)
    unconfirmed = any(pod.ready and not (pod.runtime and pod.runtime.closed) for pod in observed.lacking_keys)
    return keyed if keyed or (unconfirmed and observed.seconds_since(rollout.closed_at) >= _OPEN_SECONDS) else None


def _deadlines(observed: Observed, rollout: Rollout) -> list[float]:
    """Returns the seconds that are left of each wait that no watch will end."""
    waits = [
        (rollout.held_since, PATIENCE_SECONDS),
        (rollout.held_since, _OPEN_SECONDS),
        (rollout.closed_at, _OPEN_SECONDS),
    ]
    left = (seconds - observed.seconds_since(since) for since, seconds in waits if since)
    return [seconds for seconds in left if seconds > 0]


def _pace(controls: Controls, floor: int | None, *, unproven: bool) -> Pace:
    surge, unavailable = controls.rollout.max_surge, controls.rollout.max_unavailable or 0
    if unproven:
        surge, unavailable = (surge if controls.rollout.allows_extra else 1), 0
    if floor is not None and controls.replicas - floor > pods_in(unavailable, controls.replicas):
        unavailable = controls.replicas - floor
    return Pace(surge, unavailable)
