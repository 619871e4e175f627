"""Which revision the Deployment holds: the serving one, until the candidate has proven what it can without a device."""

from dataclasses import dataclass, field

from textgen_crds.status import Phase
from textgen_operator.children.api_keys import with_keys
from textgen_operator.findings import Diagnosis, Finding
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Revision
from textgen_operator.observe.shape import variant_of
from textgen_operator.plan.deployed import Deployed, deploying
from textgen_operator.plan.history import History
from textgen_operator.plan.jobs import Work
from textgen_operator.plan.preflight import preflight


@dataclass(frozen=True, slots=True)
class Choice:
    deployed: Deployed | None
    waiting: Work = field(default_factory=Work)
    """What keeps the candidate out of the Deployment."""


def choose(observed: Observed, diagnosis: Diagnosis, history: History, *, may_begin: bool) -> Choice:
    """`may_begin` says that nothing else keeps the candidate from being deployed."""
    serving, live = history.serving, observed.deployment
    current = serving or (history.with_template(live.pods.label) if live else None)
    candidate = history.candidate
    if not candidate or candidate.record.failure or (serving and serving.label == candidate.label):
        return Choice(deploying(observed, diagnosis, history, current) if current else None)

    template = with_keys(candidate.pods.template, observed.controls.secret)
    if live and live.rollout.variant == variant_of(template):
        trial = deploying(observed, diagnosis, history, candidate)
        # The Deployment would share new replicas out between the revisions, and the candidate's would not start.
        if not (serving and trial.progress.finding.severity and observed.controls.replicas > live.replicas > 0):
            return Choice(trial)
        return Choice(deploying(observed, diagnosis, history, serving), _after(serving, "has its new replicas"))

    fallback = deploying(observed, diagnosis, history, current) if current else None
    if not may_begin:
        return Choice(fallback)
    is_stopped = not (observed.controls.replicas or observed.asleep)
    if not fallback or is_stopped or not (serving or observed.ready):
        return Choice(deploying(observed, diagnosis, history, candidate))
    if unfinished := _unfinished(observed, fallback):
        return Choice(fallback, _after(fallback.revision, unfinished))
    checking = preflight(observed, diagnosis, candidate, template, serving)
    if checking.finding:
        return Choice(fallback, checking)
    return Choice(deploying(observed, diagnosis, history, candidate, proven=True), checking)


def _unfinished(observed: Observed, current: Deployed) -> str | None:
    """Returns what the Deployment must finish for the current revision before it is given another."""
    if any(pod.ready for pod in observed.lacking_keys) and not current.rollout.closed_at:
        return "has the new keys"
    # The Deployment stops unready pods oldest first, so it would take the current revision's in place of these.
    if any(not pod.ready and pod.template != current.revision.label for pod in observed.servers):
        return "is rid of an earlier candidate's pods"
    if len(observed.servers) < observed.controls.replicas and not (
        observed.deployment and observed.deployment.rejections
    ):
        return "has all its pods"
    return None


def _after(current: Revision, what: str) -> Work:
    return Work(finding=Finding(Phase.PENDING, "Queued", f"the change goes on once revision {current.number} {what}"))
