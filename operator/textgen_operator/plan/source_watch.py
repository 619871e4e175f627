"""Notices that a source has lost the serving revision's files, while the pods that have them still serve.

A Job asks now and then. The last one that had an answer stays, so its pod holds that answer for a restarted operator.
"""

from dataclasses import replace

from textgen_crds.status import Phase
from textgen_operator.children.derived_pod import off_the_servers_pool
from textgen_operator.children.source_check import source_check_step
from textgen_operator.findings import Diagnosis, Finding, Severity
from textgen_operator.kube import names
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Revision
from textgen_operator.observe.shape import request_of, store_volume_of
from textgen_operator.plan import jobs
from textgen_operator.plan.jobs import Work
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.weights import Reason

_PERIOD_SECONDS = 900
_PERIOD_WHILE_LOST_SECONDS = 120  # Whoever mends it wants to see that.
_CHANGEABLE = ("s3://", "modelscope://", "pvc://")
LOST = {
    Reason.SOURCE_CHANGED,
    Reason.MODEL_NOT_FOUND,
    Reason.REVISION_NOT_FOUND,
    Reason.UNUSABLE_MODEL,
    Reason.BAD_CREDENTIALS,
    Reason.MODEL_GATED,
}
"""The failures that tell of the source. Any other only means that the question could not be asked."""


def watch_source(observed: Observed, diagnosis: Diagnosis, serving: Revision | None, defaults: Defaults) -> Work:
    if not serving or not _needs_source(serving):
        return Work()
    started = [pod.created for pod in observed.ready if pod.created and pod.variant]
    if not started:
        return Work()
    server = serving.pods.template
    step = off_the_servers_pool(source_check_step(observed.owner, server, names.SOURCE_CHECK), server, defaults.jobs)
    checks = jobs.attempts_of(observed, step)
    outcomes = [(job, jobs.outcome(observed, diagnosis, step, job)) for job in checks]
    answers = [
        (job, each.finding) for job, each in outcomes if each and (not each.finding or each.finding.reason in LOST)
    ]
    lost = answers[-1][1] if answers else None
    work = Work(
        finding=lost and _worded(lost),
        keep=frozenset(job.name for job in (*checks[-1:], *(job for job, _ in answers[-1:]))),
    )
    if outcomes and outcomes[-1][1] is None:
        return work
    period = _PERIOD_WHILE_LOST_SECONDS if lost else _PERIOD_SECONDS
    if (left := period - observed.seconds_since(checks[-1].created if checks else min(started))) > 0:
        return replace(work, again_in=left)
    return replace(work, create=jobs.next_attempt(step, checks))


def _needs_source(revision: Revision) -> bool:
    """Whether a new pod could depend on files that can change: one that finds its model on a claim does not."""
    template = revision.pods.template
    is_stored = "persistentVolumeClaim" in store_volume_of(template)
    return request_of(template).uri.startswith(_CHANGEABLE) and not is_stored


def _worded(lost: Finding) -> Finding:
    message = f"the pods serve, but a new one could not get the model: {lost.message}"
    return Finding(Phase.READY, lost.reason, message, Severity.HELD_UP)
