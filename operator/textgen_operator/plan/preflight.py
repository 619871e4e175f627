"""Whether a pod template has proven what it can without a device, so that a pod may give way for it."""

from dataclasses import replace

from textgen_crds.status import Phase
from textgen_operator.children.preflight import preflight_step
from textgen_operator.children.source_check import source_check_step
from textgen_operator.findings import Diagnosis, Finding, Severity
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Revision
from textgen_operator.observe.shape import fetch_of, request_of, store_volume_of
from textgen_operator.plan import jobs
from textgen_operator.plan.jobs import Work
from textgen_operator.plan.source_watch import LOST
from textgen_runtime.protocol.weights import COMPILE_CACHE_VARIABLE, claim_of

_CHECKING = Finding(Phase.PENDING, "Preflight", "checking that the new images pull and the weights can be had")
_SLOW_SECONDS = 600
_SKIP = "or set rollout.maxUnavailable: 1 to let an old pod go without this check"


def preflight(
    observed: Observed, diagnosis: Diagnosis, revision: Revision, template: Manifest, serving: Revision | None
) -> Work:
    """`template` is the revision's, with its keys."""
    if not _is_read_from_claim(revision):
        return _without_device(observed, diagnosis, revision, template, serving)
    # The preflight's own pod mounts no claim. One that a second pod cannot mount holds nothing up.
    step = source_check_step(observed.resource.metadata, template, names.PREFLIGHT)
    check = jobs.run(observed, diagnosis, step, _CHECKING)
    if check.finding and (check.finding is _CHECKING or check.finding.reason in LOST):
        return check
    work = _without_device(observed, diagnosis, revision, template, serving)
    return replace(work, keep=work.keep | check.keep)


def _is_read_from_claim(revision: Revision) -> bool:
    return claim_of(request_of(revision.pods.template).uri) is not None


def _without_device(
    observed: Observed, diagnosis: Diagnosis, revision: Revision, template: Manifest, serving: Revision | None
) -> Work:
    asks_source = not _has_weights(revision, serving)
    step = preflight_step(observed.resource.metadata, template, asks_source=asks_source)
    work = jobs.run(observed, diagnosis, step, _CHECKING)
    if work.finding is _CHECKING and work.since and observed.seconds_since(work.since) >= _SLOW_SECONDS:
        jobs_of = f"kubectl get jobs,pods -n {step.owner.namespace} -l {names.COMPONENT_LABEL}={names.PREFLIGHT}"
        message = f"after {_SLOW_SECONDS // 60} minutes, still {_CHECKING.message}"
        return replace(work, finding=replace(_CHECKING, message=message, severity=Severity.HELD_UP, logs=jobs_of))
    if not (work.finding and work.lacks_capacity):
        return work
    is_vouched_for = serving is not None and _is_vouched_for(template, serving, asks_source=asks_source)
    if is_vouched_for or observed.controls.rollout.allows_missing or not observed.answering:
        return Work(keep=work.keep)
    return replace(work, finding=replace(work.finding, message=f"{work.finding.message}, {_SKIP}"))


def _has_weights(revision: Revision, serving: Revision | None) -> bool:
    """Whether its pods will find the weights on a volume that outlives a pod, and so need nothing of the source."""
    template = revision.pods.template
    if _is_read_from_claim(revision):
        return True
    if "emptyDir" in (store := store_volume_of(template)):
        return False
    if serving and (serving.pods.store, store_volume_of(serving.pods.template)) == (revision.pods.store, store):
        return True
    return revision.record.fetched


def _is_vouched_for(template: Manifest, serving: Revision, *, asks_source: bool) -> bool:
    """Whether the serving pods have already done all that a preflight would. Credentials may have expired since."""
    fetch = fetch_of(template)
    has_variables = fetch.get("envFrom") or any(each["name"] != COMPILE_CACHE_VARIABLE for each in fetch.get("env", []))
    same_source = fetch == fetch_of(serving.pods.template) and not has_variables
    return _images(template) <= _images(serving.pods.template) and (same_source or not asks_source)


def _images(template: Manifest) -> set[str]:
    return {each["image"] for each in (*template["spec"]["initContainers"], *template["spec"]["containers"])}
