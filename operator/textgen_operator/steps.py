"""Running a step as a Job until it succeeds, with growing delays. Pure.

A failed Job stays until the next attempt has ended too. Its pod holds the reason, and its name the count of attempts,
so a restarted operator goes on where it was and status does not blink between attempts.
"""

from dataclasses import dataclass, replace
from datetime import datetime

from textgen_operator.children.job import Step
from textgen_operator.diagnose import Finding, Severity, cannot_start, downloading, rejected, step_failure
from textgen_operator.objects import Manifest, condition, name_of
from textgen_operator.observed import Observed
from textgen_operator.pods import Pod
from textgen_runtime.protocol.weights import Inspection, Report

_FIRST_DELAY_SECONDS = 15
_LONGEST_DELAY_SECONDS = 300
_PATIENT_ATTEMPTS = 3
_LAST_NUMBER = 9999  # A Job's name has room for four digits.


@dataclass(frozen=True, slots=True, kw_only=True)
class Waiting:
    finding: Finding
    keep: frozenset[str] = frozenset()
    """The Jobs that are still needed."""
    create: Manifest | None = None
    again_in: float | None = None


def run(observed: Observed, step: Step, working: Finding) -> Inspection | Waiting:
    """`working` is what to say while all goes well."""
    attempts = [job for job in observed.jobs if name_of(job).startswith(step.prefix)]
    attempts.sort(key=lambda job: (job["metadata"]["creationTimestamp"], name_of(job)))
    if not attempts:
        return Waiting(finding=working, create=step.job())

    latest = attempts[-1]
    name, pod = name_of(latest), _pod_of(latest, observed)
    number = int(name.removeprefix(step.prefix))
    ended = pod.container(step.name).exit if pod else None
    if ended and (report := Report.decode(ended.message)) and report.inspection:
        return report.inspection

    def failure(job: Manifest, attempt: int) -> Finding:
        finding = _failure(job, step, working, observed)
        return replace(finding, severity=Severity.FAILED) if attempt >= _PATIENT_ATTEMPTS else finding

    # The container's end comes first: a mesh's sidecar keeps the Job itself from ever ending.
    ended_at = (ended.at if ended else None) or _ended_at(latest)
    if ended_at is None:
        refusal = observed.complaints.get(name)
        now = cannot_start(pod) or downloading(pod) if pod else rejected(refusal) if refusal else None
        earlier = failure(attempts[-2], number - 1) if len(attempts) > 1 else None
        return Waiting(finding=now or earlier or working, keep=frozenset(map(name_of, attempts[-2:])))

    failed = Waiting(finding=failure(latest, number), keep=frozenset({name}))
    delay = min(_FIRST_DELAY_SECONDS * 2 ** (number - 1), _LONGEST_DELAY_SECONDS)
    if (left := delay - (observed.now - ended_at).total_seconds()) > 0:
        return replace(failed, again_in=left)
    return replace(failed, create=step.job(number % _LAST_NUMBER + 1))


def _failure(job: Manifest, step: Step, working: Finding, observed: Observed) -> Finding:
    pod = _pod_of(job, observed)
    if pod and (ended := pod.container(step.name).exit):
        return step_failure(pod, step.name, ended, working.phase)
    message = f"Job {name_of(job)} ended without a report, and is tried again: kubectl describe job tells why"
    return Finding(working.phase, "Interrupted", message, Severity.HELD_UP)


def _pod_of(job: Manifest, observed: Observed) -> Pod | None:
    return next((pod for pod in observed.pods if pod.job == name_of(job)), None)


def _ended_at(job: Manifest) -> datetime | None:
    for outcome in (condition(job, "Failed"), condition(job, "Complete")):
        if outcome.get("status") == "True":
            return datetime.fromisoformat(outcome["lastTransitionTime"])
    return None
