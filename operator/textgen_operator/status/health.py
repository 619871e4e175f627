"""The conditions by which Flux and Helm wait. By their convention each is listed only while it holds.

`Stalled` makes them give up, and perhaps undo a release. So a failure that often passes by itself, as when a Secret is
made a moment after the service, counts as `Reconciling` until it has lasted.
"""

from collections.abc import Sequence
from datetime import datetime

from textgen_crds.status import Condition
from textgen_operator.findings import Finding, Severity
from textgen_operator.observe.subject import Subject

_RECONCILING, _STALLED = "Reconciling", "Stalled"
_PATIENCE_SECONDS = 180
# Failures that often pass by themselves, by how their reason ends.
_MAY_PASS = (
    *("BadCredentials", "ChildRejected", "ClaimNotFound", "ContainerConfigError", "Crashed", "ImagePullFailed"),
    *("NoApiKeys", "NoStorageClass", "PodRejected"),
)


def health(observed: Subject, finding: Finding, *, progressing: bool) -> str | None:
    """Returns the type of the condition that holds, if one does."""
    if finding.severity is not Severity.FAILED:
        return _RECONCILING if progressing else None
    generation, before = observed.owner.generation, observed.conditions
    was_stalled = any((each.type, each.observed_generation) == (_STALLED, generation) for each in before)
    is_overdue = seconds_until_stalled(before, observed.now) == 0
    return _RECONCILING if finding.reason.endswith(_MAY_PASS) and not (was_stalled or is_overdue) else _STALLED


def seconds_until_stalled(conditions: Sequence[Condition], now: datetime) -> float | None:
    """Returns `None` unless a failure is being waited out, which is when it is reconciling and not progressing."""
    since = [
        datetime.fromisoformat(each.last_transition_time)
        for each in conditions
        if (each.type, each.status) in ((_RECONCILING, "True"), ("Progressing", "False"))
    ]
    return max(0, _PATIENCE_SECONDS - (now - max(since)).total_seconds()) if len(since) == 2 else None
