"""The resource's status, from an assessment.

Status holds no clock and no counter, so an unchanged service gives an unchanged status, which is not written.
"""

from typing import Literal

from textgen_crds.adapters import AdapterStatus
from textgen_crds.spec import EXPOSED_WITHOUT_AUTH
from textgen_crds.status import Condition, HistoryEntry, Phase, ResolvedStatus, RevisionState, Status
from textgen_operator.children.service import url
from textgen_operator.findings import Finding, Severity
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Revision
from textgen_operator.observe.subject import Subject
from textgen_operator.plan.exposure import UNPROTECTED, why_unprotected
from textgen_operator.plan.planner import Plan
from textgen_operator.status.api_keys import api_keys
from textgen_operator.status.assessment import Assessment
from textgen_operator.status.canary import canary_status
from textgen_operator.status.formatting import shortened, timestamp
from textgen_operator.status.health import health
from textgen_operator.status.sleep import IDLE, WAKING, holds_requests
from textgen_runtime.config.fit.check import Verdict

OUTAGE = "Outage"
_FITS = {Verdict.FITS: True, Verdict.REFUSED: False}
_TRUTH: dict[bool | None, Literal["True", "False", "Unknown"]] = {True: "True", False: "False", None: "Unknown"}


def status_of(observed: Observed, plan: Plan, assessment: Assessment, adapters: list[AdapterStatus] | None) -> Status:
    finding, fit, controls = assessment.finding, plan.fit, observed.resource.controls
    outage = _is_outage(observed, plan, finding)
    message = finding.message_with_logs
    why = (finding.reason, shortened(f"the service is down: {message}" if outage else message))
    conditions = {
        "Fits": (_FITS.get(fit.verdict), fit.reason, shortened(fit.message)) if fit else (None, "NotChecked", ""),
        "WeightsReady": (True, "Fetched", "") if assessment.has_weights else (False, *why),
        "Progressing": (assessment.progressing and finding.severity is not Severity.FAILED, *why),
        "Available": _availability(observed, plan, outage=outage),
        "Ready": (assessment.serves, *why),
    }
    if for_flux := health(observed, finding, progressing=assessment.progressing):
        conditions[for_flux] = (True, *why)
    if unprotected := why_unprotected(observed):
        conditions[UNPROTECTED] = (True, unprotected, EXPOSED_WITHOUT_AUTH)
    owner, ready = observed.resource.metadata, len(observed.ready)
    service = observed.children.get(names.fixed_child(owner.name, Kind.SERVICE))
    return Status(
        phase=_phase(observed, plan, finding, outage=outage),
        message=why[1] or (EXPOSED_WITHOUT_AUTH if unprotected else None),
        observed_generation=owner.generation,
        url=url(owner, controls.service) if controls and service and service.is_ours else observed.resource.status.url,
        replicas=len(observed.servers),
        ready_replicas=ready,
        ready=f"{ready}/{controls.replicas}" if controls else None,
        selector=names.selector(owner.name),
        download=finding.download,
        resolved=_resolved(observed, plan),
        api_keys=api_keys(observed),
        canary=canary_status(observed, plan.canary),
        adapters=adapters,
        history=[_entry(each, assessment) for each in plan.history.revisions],
        conditions=[condition_of(observed, type_, *state) for type_, state in conditions.items()],
    )


def is_outage(status: Status) -> bool:
    return any((each.type, each.reason) == ("Available", OUTAGE) for each in status.conditions)


def _is_outage(observed: Observed, plan: Plan, finding: Finding) -> bool:
    """Whether a service that has served is down. A first start, a wake, or a start from 0 is no outage."""
    controls, before = observed.resource.controls, observed.resource.status
    is_stopped = controls and controls.replicas == 0 and not observed.asleep
    if observed.is_available or holds_requests(observed, plan) or is_stopped:
        return False
    was_available = any((each.type, each.reason) == ("Available", "Serving") for each in before.conditions)
    return was_available or is_outage(before) or bool(plan.history.serving and finding.severity)


def _availability(observed: Observed, plan: Plan, *, outage: bool) -> tuple[bool, str, str]:
    if observed.is_available:
        return True, "Serving", ""
    if holds_requests(observed, plan):
        return True, IDLE if observed.asleep else WAKING, "a request is held until a pod is ready"
    return (False, OUTAGE, "the service is down") if outage else (False, "NoPodReady", "no pod gets traffic")


def _phase(observed: Observed, plan: Plan, finding: Finding, *, outage: bool) -> Phase:
    if not finding.severity:
        return finding.phase
    if observed.is_available or holds_requests(observed, plan):
        return Phase.DEGRADED
    return Phase.FAILED if outage or finding.severity is Severity.FAILED else finding.phase


def _resolved(observed: Observed, plan: Plan) -> ResolvedStatus | None:
    """Pods on different devices may fit different contexts, and a caller can count only on the shortest."""
    serving = plan.history.serving
    if not (revision := serving or (plan.deployed.revision if plan.deployed else None)):
        return None
    pods = [pod for pod in observed.ready if not serving or pod.template == serving.label]
    lengths = [pod.runtime.context_length for pod in pods if pod.runtime and pod.runtime.context_length]
    resolved = revision.pods.resolved
    return resolved.model_copy(update={"context_length": min(lengths)}) if lengths else resolved


def _entry(revision: Revision, assessment: Assessment) -> HistoryEntry:
    """A candidate that fails and is still being retried is shown as failed, though it has not been given up."""
    state, failure, finding = revision.record.state, revision.record.failure, assessment.finding
    message = failure.message if failure else None
    is_subject = assessment.about is not None and assessment.about.name == revision.name
    if state is RevisionState.CANDIDATE and is_subject and finding.severity is Severity.FAILED:
        state, message = RevisionState.FAILED, f"{finding.reason}: {finding.message}"
    return HistoryEntry(
        number=revision.number, commit=revision.commit, state=state, message=message and shortened(message)
    )


def condition_of(observed: Subject, type_: str, holds: bool | None, reason: str, message: str) -> Condition:
    unchanged = (old for old in observed.conditions if (old.type, old.status) == (type_, _TRUTH[holds]))
    return Condition(
        type=type_,
        status=_TRUTH[holds],
        reason=reason,
        message=message,
        observed_generation=observed.owner.generation,
        last_transition_time=next((old.last_transition_time for old in unchanged), timestamp(observed.now)),
    )
