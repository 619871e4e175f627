"""Keeps a shared claim or the nodes' caches from growing for ever, by a round of Jobs each hour.

The last round stays until the next, since it tells when that is due and whether it failed.
"""

from dataclasses import replace

from textgen_crds.status import Phase
from textgen_operator.children.sweep import sweep_step
from textgen_operator.findings import Diagnosis, Finding, Severity
from textgen_operator.observe.model_use import models_in_use, seconds_to_sweep, sweeps
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Revision
from textgen_operator.observe.shape import store_volume_of
from textgen_operator.plan import jobs
from textgen_operator.plan.history import History
from textgen_operator.plan.jobs import Work
from textgen_runtime.config.defaults import Defaults


def sweeping(observed: Observed, diagnosis: Diagnosis, history: History, defaults: Defaults) -> list[Work]:
    days, left = observed.controls.storage.keep_unused_days, seconds_to_sweep(observed)
    revision = history.serving or history.candidate
    if not (days and revision):
        return []
    if left or observed.models_in_use is None:
        kept = frozenset(job.name for job in sweeps(observed))
        return [Work(finding=_failure(observed, diagnosis, kept), keep=kept, again_in=left)]

    # Its own revisions may not have reached the Deployment yet.
    own = models_in_use(each.pods.template for each in (history.serving, history.candidate) if each)
    owner, template, in_use = observed.resource.metadata, revision.pods.template, observed.models_in_use | own
    steps = [
        sweep_step(owner, template, defaults, days=days, in_use=in_use, node=node)
        for node in _nodes_to_sweep(observed, revision, has_served=history.serving is not None)
    ]
    return [Work(create=jobs.next_attempt(step, jobs.attempts_of(observed, step))) for step in steps]


def _nodes_to_sweep(observed: Observed, revision: Revision, *, has_served: bool) -> list[str | None]:
    """Returns the nodes whose caches are to be swept, or one `None` for a claim."""
    store = store_volume_of(revision.pods.template)
    nodes = sorted({each.node for pod in observed.servers for each in (pod, *pod.ranks) if each.node})
    if "hostPath" in store:
        return [*nodes]
    name = store.get("persistentVolumeClaim", {}).get("claimName")
    if name != observed.controls.storage.claim_name or not (claim := observed.claims.get(name)) or claim.deleting:
        return []
    # The first pod to mount a ReadWriteOnce claim may bind it to its node, so that must be an engine's.
    return [None] if claim.shared or has_served or nodes else []


def _failure(observed: Observed, diagnosis: Diagnosis, sweeps: frozenset[str]) -> Finding | None:
    """A pod that waits for room on its node is no fault of the service's, and the next round tries again."""
    findings = (diagnosis.pods.get(pod.name) for pod in observed.pods if pod.job in sweeps and pod.has_node)
    found = next((each for each in findings if each and each.severity is Severity.FAILED), None)
    if not (found := found or next(filter(None, map(diagnosis.rejections.get, sorted(sweeps))), None)):
        return None
    message = f"the pods serve, but unused models are not removed: {found.message}"
    return replace(found, phase=Phase.READY, reason="SweepFailed", message=message, severity=Severity.HELD_UP)
