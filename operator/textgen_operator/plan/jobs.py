"""Running a step as a Job until it succeeds, with growing delays.

A failed Job stays until the next attempt has ended too. Its pod holds the reason, and its name the count of attempts,
so a restarted operator goes on where it was and status does not blink between attempts.
"""

from dataclasses import dataclass, replace
from datetime import datetime

from textgen_crds.status import Phase
from textgen_operator.children.job import Step
from textgen_operator.findings import Diagnosis, Finding, Severity
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest
from textgen_operator.observe.children import Job
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.pods import Exit, Pod
from textgen_runtime.protocol.weights import Inspection, Report

_FIRST_DELAY_SECONDS = 15
_LONGEST_DELAY_SECONDS = 300
_PATIENT_ATTEMPTS = 3
_LAST_NUMBER = 9999  # A Job's name has room for four digits.


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """Where a step stands, and what it needs of this plan."""

    finding: Finding | None = None
    """`None` once it has succeeded."""
    inspection: Inspection | None = None
    keep: frozenset[str] = frozenset()
    """The Jobs that are still needed."""
    create: Manifest | None = None
    again_in: float | None = None
    since: datetime | None = None
    """When the attempt that is under way began."""
    lacks_capacity: bool = False
    """Its pod cannot run, since the quota or the nodes are full."""


def run(observed: Observed, diagnosis: Diagnosis, step: Step, working: Finding) -> Work:
    """`working` is what to say while all goes well."""
    attempts = attempts_of(observed, step)
    if not attempts:
        return Work(finding=working, create=step.job())

    def failure(job: Job, attempt: int) -> Finding:
        finding = replace(_failure(job, observed, diagnosis, step), phase=working.phase)
        return replace(finding, severity=Severity.FAILED) if attempt >= _PATIENT_ATTEMPTS else finding

    latest = attempts[-1]
    number, pod = int(latest.name.removeprefix(step.prefix)), _pod_of(latest, observed)
    # The containers' end comes first: a mesh's sidecar keeps the Job itself from ever ending.
    ended = _end_of(pod, step) if pod else None
    report = Report.decode(ended.message) if ended else None
    inspection = report.inspection if report else None
    if ended and ended.code == 0 and (inspection or not step.reports):
        return Work(inspection=inspection, keep=frozenset({latest.name}))

    ended_at = (ended.at if ended else None) or latest.ended_at
    if ended_at is None:
        now = diagnosis.pods.get(pod.name) if pod else diagnosis.rejections.get(latest.name)
        earlier = failure(attempts[-2], number - 1) if len(attempts) > 1 else None
        keep = frozenset(job.name for job in attempts[-2:])
        return Work(
            finding=now or earlier or working,
            keep=keep,
            since=latest.created,
            lacks_capacity=_lacks_capacity(latest, pod),
        )

    failed = Work(finding=failure(latest, number), keep=frozenset({latest.name}))
    delay = min(_FIRST_DELAY_SECONDS * 2 ** (number - 1), _LONGEST_DELAY_SECONDS)
    if (left := delay - observed.seconds_since(ended_at)) > 0:
        return replace(failed, again_in=left)
    return replace(failed, create=next_attempt(step, attempts))


def attempts_of(observed: Observed, step: Step) -> list[Job]:
    """Returns the step's Jobs, the oldest first."""
    attempts = (job for job in observed.jobs if job.name.startswith(step.prefix))
    return sorted(attempts, key=lambda job: (job.created, job.name))


def next_attempt(step: Step, attempts: list[Job]) -> Manifest:
    number = int(attempts[-1].name.removeprefix(step.prefix)) if attempts else 0
    return step.job(number % _LAST_NUMBER + 1)


def outcome(observed: Observed, diagnosis: Diagnosis, step: Step, job: Job) -> Work | None:
    """Returns how one Job has ended, or `None` if it has not."""
    pod = _pod_of(job, observed)
    ended = _end_of(pod, step) if pod else None
    if ended and ended.code == 0:
        return Work()
    return Work(finding=_failure(job, observed, diagnosis, step)) if ended or job.ended_at else None


def unspent(observed: Observed) -> frozenset[str]:
    """Returns the Jobs that have a result, or may yet get one. Those that are repeated would pile up."""
    repeated = (names.SOURCE_CHECK, names.SWEEP, names.PULL)
    prefixes = tuple(f"{observed.resource.metadata.name}-{step}-" for step in repeated)
    return frozenset(job.name for job in observed.jobs if not job.failed and not job.name.startswith(prefixes))


def _end_of(pod: Pod, step: Step) -> Exit | None:
    """Returns the first failure among our containers, or else the end of the last once the user's have ended too."""
    exits = {name: pod.container(name).exit for name in step.containers}
    ours = [ended for name, ended in exits.items() if ended and name in names.OWN_CONTAINERS]
    if failed := next((ended for ended in ours if ended.code), None):
        return failed
    return ours[-1] if all(exits.values()) else None


def _failure(job: Job, observed: Observed, diagnosis: Diagnosis, step: Step) -> Finding:
    pod = _pod_of(job, observed)
    if pod and _end_of(pod, step) and (finding := diagnosis.pods.get(pod.name)):
        return finding
    describe = f"kubectl describe job -n {step.owner.namespace} {job.name}"
    message = f"Job {job.name} ended without a report, and is tried again"
    return Finding(Phase.PENDING, "Interrupted", message, Severity.HELD_UP, logs=describe)


def _lacks_capacity(job: Job, pod: Pod | None) -> bool:
    if pod:
        return bool(pod.unschedulable and pod.unschedulable.lacking) and not pod.node_is_coming
    return bool(job.rejection and job.rejection.quota)


def _pod_of(job: Job, observed: Observed) -> Pod | None:
    return next((pod for pod in observed.pods if pod.job == job.name), None)
