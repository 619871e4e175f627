"""The Events that tell a change of status. Each names its revision."""

from textgen_crds.service import API_VERSION
from textgen_crds.status import Status
from textgen_operator.findings import MAKING_ROOM
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.subject import Subject
from textgen_operator.plan.exposure import UNPROTECTED
from textgen_operator.plan.planner import Plan
from textgen_operator.status.assessment import Assessment
from textgen_operator.status.conditions import OUTAGE, is_outage
from textgen_operator.status.formatting import shortened, timestamp
from textgen_runtime.config.fit.check import Verdict


def events_of(observed: Observed, plan: Plan, assessment: Assessment, status: Status) -> list[Manifest]:
    """Returns an Event for a new reason or revision, for an outage or an exposure, and for a doubt about the fit."""
    before, finding, fit = observed.resource.status, assessment.finding, plan.fit
    reasons = {(old.type, old.reason) for old in before.conditions}
    conditions = {each.type: each for each in status.conditions}
    message = conditions["Ready"].message or "every replica is warm and serves the current spec"

    def event(reason: str, text: str, *, warns: bool) -> Manifest:
        if assessment.about:
            text = f"revision {assessment.about.number}: {text}"
        elif plan.history.serving:
            text = f"revision {plan.history.serving.number} stays: {text}"
        return event_about(observed, reason, text, warns=warns)

    events = []
    if fit and fit.verdict is Verdict.WARNING and ("Fits", fit.reason) not in reasons:
        events.append(event(fit.reason, fit.message, warns=True))
    if is_outage(status) and not is_outage(before):
        events.append(event(OUTAGE, message, warns=True))
    if (exposed := conditions.get(UNPROTECTED)) and (UNPROTECTED, exposed.reason) not in reasons:
        events.append(event(exposed.reason, exposed.message, warns=True))
    is_new_revision = bool(before.history) and _newest(before) != _newest(status)
    if ("Ready", finding.reason) not in reasons or is_new_revision or _is_reweighted(before, status):
        events.append(event(finding.reason, message, warns=bool(finding.severity) or finding.reason == MAKING_ROOM))
    return events


def scaling_events(observed: Observed, plan: Plan) -> list[Manifest]:
    """Returns an Event if the plan changes the replica count. Sleeping and waking have Events of their own."""
    before, after = (scale.replicas if scale else 0 for scale in (observed.scale, plan.scale))
    if not (before and after) or before == after:
        return []
    message = f"from {before} to {after} replicas"
    if after == observed.controls.replicas:
        message += ", the fewest that replicas allows"
    elif observed.controls.autoscaling and after == observed.controls.autoscaling.max_replicas:
        message += ", the most that autoscaling.maxReplicas allows"
    return [event_about(observed, "Autoscaled", message, warns=False)]


def _is_reweighted(before: Status, status: Status) -> bool:
    return bool(before.canary and status.canary and before.canary.weight != status.canary.weight)


def _newest(status: Status) -> int:
    return max((entry.number for entry in status.history), default=0)


def event_about(observed: Subject, reason: str, message: str, *, warns: bool) -> Manifest:
    owner = observed.owner
    subject = {
        "apiVersion": API_VERSION,
        "kind": owner.kind,
        "name": owner.name,
        "namespace": owner.namespace,
        "uid": owner.uid,
    }
    return Kind.EVENT.header | {
        "metadata": {"generateName": f"{owner.name}.", "namespace": owner.namespace},
        "involvedObject": subject,
        "type": "Warning" if warns else "Normal",
        "reason": reason,
        "message": shortened(message),
        "source": {"component": names.MANAGER},
        "firstTimestamp": timestamp(observed.now),
        "lastTimestamp": timestamp(observed.now),
        "count": 1,
    }
