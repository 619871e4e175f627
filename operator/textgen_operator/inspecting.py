"""The first step: learn what the model is, by a Job, and try again with growing delays. Pure.

A failed Job stays until the next attempt has ended too. Its pod holds the reason, and its name the count of attempts,
so a restarted operator goes on where it was and status does not blink between attempts.
"""

from dataclasses import dataclass, replace
from datetime import datetime

from textgen_crds.status import Phase
from textgen_operator.children.inspect_job import CONTAINER, inspect_job, name_prefix
from textgen_operator.diagnose import Finding, Severity, cannot_start, rejected, step_failure
from textgen_operator.objects import Manifest, condition, name_of
from textgen_operator.observed import Observed
from textgen_operator.pods import Pod
from textgen_runtime.config.resolve import Resolved
from textgen_runtime.config.weights import Inspection, Report

_FIRST_DELAY_SECONDS = 15
_LONGEST_DELAY_SECONDS = 300
_PATIENT_ATTEMPTS = 3
_LAST_NUMBER = 9999  # A Job's name has room for four digits.
_REFUSAL_POLL_SECONDS = 5  # A refused pod shows only in an Event, and we watch none.


@dataclass(frozen=True, slots=True, kw_only=True)
class Inspecting:
    finding: Finding
    keep: frozenset[str] = frozenset()
    create: Manifest | None = None
    again_in: float | None = None


def inspect(observed: Observed, resolved: Resolved) -> Inspection | Inspecting:
    prefix = name_prefix(resolved)
    attempts = [job for job in observed.jobs if name_of(job).startswith(prefix)]
    attempts.sort(key=lambda job: (job["metadata"]["creationTimestamp"], name_of(job)))
    working = Finding(Phase.PENDING, "Inspecting", f"inspecting {resolved.request.uri}")
    if not attempts:
        return Inspecting(finding=working, create=inspect_job(resolved))

    latest = attempts[-1]
    name, pod = name_of(latest), _pod_of(latest, observed)
    number = int(name.removeprefix(prefix))
    ended = pod.container(CONTAINER).exit if pod else None
    if ended and (report := Report.decode(ended.message)) and report.inspection:
        return report.inspection

    ended_at = _ended_at(latest)
    if ended_at is None and ended is None:
        stuck = cannot_start(pod) if pod else None
        if not pod and name in observed.job_refusals:
            stuck = rejected(observed.job_refusals[name])
        earlier = _failure(attempts[-2], number - 1, observed) if len(attempts) > 1 else None
        return Inspecting(
            finding=stuck or earlier or working,
            keep=frozenset(map(name_of, attempts[-2:])),
            again_in=None if pod else _REFUSAL_POLL_SECONDS,
        )

    failed = Inspecting(finding=_failure(latest, number, observed), keep=frozenset({name}))
    if ended_at is None:  # The Job learns of its pod's end a little later.
        return failed
    delay = min(_FIRST_DELAY_SECONDS * 2 ** (number - 1), _LONGEST_DELAY_SECONDS)
    if (left := delay - (observed.now - ended_at).total_seconds()) > 0:
        return replace(failed, again_in=left)
    return replace(failed, create=inspect_job(resolved, number % _LAST_NUMBER + 1))


def _failure(job: Manifest, number: int, observed: Observed) -> Finding:
    pod = _pod_of(job, observed)
    if pod and (ended := pod.container(CONTAINER).exit):
        finding = step_failure(pod, CONTAINER, ended, Phase.PENDING)
    else:
        message = f"Job {name_of(job)} ended without a report, and is tried again: kubectl describe job tells why"
        finding = Finding(Phase.PENDING, "InspectionLost", message, Severity.HELD_UP)
    return replace(finding, severity=Severity.FAILED) if number >= _PATIENT_ATTEMPTS else finding


def _pod_of(job: Manifest, observed: Observed) -> Pod | None:
    return next((pod for pod in observed.pods if pod.job == name_of(job)), None)


def _ended_at(job: Manifest) -> datetime | None:
    for outcome in (condition(job, "Failed"), condition(job, "Complete")):
        if outcome.get("status") == "True":
            return datetime.fromisoformat(outcome["lastTransitionTime"])
    return None
