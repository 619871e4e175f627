"""The resource's status and Events, from an assessment. Pure.

Status holds no clock and no counter, so an unchanged service gives an unchanged status, which is not written.
"""

from dataclasses import dataclass
from typing import Literal

from textgen_crds.status import Condition, Phase, ResolvedStatus, Status
from textgen_operator import names
from textgen_operator.children.service import url
from textgen_operator.diagnose import Finding, Severity
from textgen_operator.objects import Kind, Manifest
from textgen_operator.observed import Observed
from textgen_runtime.config.fit.check import Fit, Verdict

_MESSAGE_LIMIT = 1000  # of an Event
_FITS = {Verdict.FITS: True, Verdict.REFUSED: False}
_TRUTH: dict[bool | None, Literal["True", "False", "Unknown"]] = {True: "True", False: "False", None: "Unknown"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    finding: Finding
    weights: Finding | None
    """Why no pod of the current spec has its weights, if none has."""
    serves: bool = False
    """All traffic gets the current spec."""
    progressing: bool = True
    fit: Fit | None = None


def status_of(observed: Observed, assessment: Assessment, resolved: ResolvedStatus | None) -> Status:
    finding = assessment.finding
    ready = sum(pod.ready for pod in observed.servers)
    if finding.severity and ready:
        phase = Phase.DEGRADED
    else:
        phase = Phase.FAILED if finding.severity is Severity.FAILED else finding.phase

    why = (finding.reason, _shortened(finding.message))
    weights, fit = assessment.weights, assessment.fit
    conditions = {
        "Fits": (_FITS.get(fit.verdict), fit.reason, _shortened(fit.message)) if fit else (None, "NotChecked", ""),
        "WeightsReady": (False, weights.reason, _shortened(weights.message)) if weights else (True, "Fetched", ""),
        "Progressing": (assessment.progressing and finding.severity is not Severity.FAILED, *why),
        "Available": (True, "Serving", "") if ready else (False, "NoPodReady", "no pod gets traffic"),
        "Ready": (assessment.serves, *why),
    }
    exposed = Kind.SERVICE in observed.children
    return Status(
        phase=phase,
        message=why[1] or None,
        observed_generation=observed.metadata.generation,
        url=url(observed.service) if exposed and not isinstance(observed.service, str) else observed.status.url,
        replicas=len(observed.servers),
        ready_replicas=ready,
        selector=names.server_selector(observed.metadata.name),
        download=finding.download,
        resolved=resolved,
        conditions=[_condition(observed, type_, *state) for type_, state in conditions.items()],
    )


def events_of(observed: Observed, assessment: Assessment) -> list[Manifest]:
    """One Event for each change of reason, and one for a new doubt about the fit."""
    finding, fit = assessment.finding, assessment.fit
    before = {(old.type, old.reason) for old in observed.status.conditions}
    events = []
    if fit and fit.verdict is Verdict.WARNING and ("Fits", fit.reason) not in before:
        events.append(_event(observed, Finding(finding.phase, fit.reason, fit.message, Severity.HELD_UP)))
    if ("Ready", finding.reason) not in before:
        events.append(_event(observed, finding))
    return events


def _event(observed: Observed, finding: Finding) -> Manifest:
    owner = observed.metadata
    subject = {"name": owner.name, "namespace": owner.namespace, "uid": owner.uid}
    return Kind.EVENT.header | {
        "metadata": {"generateName": f"{owner.name}.", "namespace": owner.namespace},
        "involvedObject": Kind.TEXTGEN_SERVICE.header | subject,
        "type": "Warning" if finding.severity else "Normal",
        "reason": finding.reason,
        "message": _shortened(finding.message) or "every replica is warm and serves the current spec",
        "source": {"component": names.MANAGER},
        "firstTimestamp": _timestamp(observed),
        "lastTimestamp": _timestamp(observed),
        "count": 1,
    }


def _condition(observed: Observed, type_: str, holds: bool | None, reason: str, message: str) -> Condition:
    unchanged = (old for old in observed.status.conditions if old.type == type_ and old.status == _TRUTH[holds])
    return Condition(
        type=type_,
        status=_TRUTH[holds],
        reason=reason,
        message=message,
        observed_generation=observed.metadata.generation,
        last_transition_time=next((old.last_transition_time for old in unchanged), _timestamp(observed)),
    )


def _timestamp(observed: Observed) -> str:
    return observed.now.strftime("%Y-%m-%dT%H:%M:%SZ")


def _shortened(message: str) -> str:
    """One line, for a column. It loses its middle, since the remedy comes last."""
    line, half = " ".join(message.split()), _MESSAGE_LIMIT // 2
    return line if len(line) <= _MESSAGE_LIMIT else f"{line[:half]}…{line[1 - half :]}"
