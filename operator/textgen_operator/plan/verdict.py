"""Judging the candidate by its pods: it becomes the serving revision, is given up, or stays on trial."""

from dataclasses import replace
from datetime import timedelta

from textgen_crds.status import Phase
from textgen_operator.findings import EVICTED, REFUSED_BY_NODE, Diagnosis, Finding, Severity
from textgen_operator.observe.children import Deployment
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Failure, Revision, Rollout, Settings
from textgen_operator.observe.shape import Shape, shape_of
from textgen_operator.plan.capacity import shortage_of
from textgen_operator.plan.history import History
from textgen_operator.plan.progress import expected_digest, lags, progress_of, rejected_settings
from textgen_runtime.protocol.pod import PROBE_FAILED

PATIENCE_SECONDS = 120
"""How long a candidate may be held up while the serving revision is short of pods for its sake."""
ROLLED_BACK = "RolledBack"
_MOST_EVICTIONS = 1
_LONGEST_REFUSAL = timedelta(seconds=30)
_MOST_BREAKDOWNS = 3


def judged(observed: Observed, diagnosis: Diagnosis, history: History) -> History:
    serving, candidate = history.serving, history.candidate
    if candidate and (failure := _worn_out(candidate)):
        return history.failing(candidate, failure)
    if not (deployment := observed.deployment):
        return history
    # Until something has served, whatever is deployed is on trial, even if the spec has moved on.
    trial = candidate if serving else history.with_template(deployment.pods.label)
    if not trial or trial.record.failure or trial.label != deployment.pods.label:
        return history
    if serving and serving.label == trial.label:
        return _judged_settings(observed, diagnosis, history, trial)
    if _has_replaced_the_others(observed, deployment, trial):
        return history.promoting(trial)
    if serving and (cause := _cause_to_go_back(observed, diagnosis, deployment, serving)):
        return history.failing(trial, Failure(reason=ROLLED_BACK, message=f"{cause.reason}: {cause.message}"))
    return history


def _worn_out(candidate: Revision) -> Failure | None:
    """A canary that its traffic brings down would otherwise fail some requests each time that it comes back."""
    run = candidate.record.canary
    if not run or run.breakdowns < _MOST_BREAKDOWNS:
        return None
    remedy = "change the spec, or give textgen.dev/restart a new value to try it again"
    message = f"the canary broke down {run.breakdowns} times, and is given up ({run.last_breakdown}): {remedy}"
    return Failure(reason="CanaryFailed", message=message)


def _judged_settings(observed: Observed, diagnosis: Diagnosis, history: History, trial: Revision) -> History:
    """A change of settings alone is tried by the running pods. With no word from one, it stays a candidate."""
    files = observed.live_files
    pods = [pod for pod in observed.servers if pod.variant and _holds(files.get(pod.variant.live_file), trial)]
    pods = [pod for pod in pods if pod.template == trial.label and pod.runtime]
    # A runtime of 0.1.0 that starts under settings which fail its probes has none to fall back on.
    using = [pod for pod in pods if pod.runtime and pod.runtime.config_digest == expected_digest(pod, files)]
    failed_probes = (diagnosis.pods[pod.name] for pod in using if diagnosis.pods[pod.name].reason == PROBE_FAILED)
    if cause := rejected_settings(pods, files) or next(failed_probes, None):
        return history.failing(trial, Failure(reason=cause.reason, message=cause.message))
    if any(pod.ready for pod in using) and not any(lags(pod, files) for pod in pods if pod.ready):
        return history.promoting(trial)
    return history


def _has_replaced_the_others(observed: Observed, deployment: Deployment, trial: Revision) -> bool:
    ready, files = observed.ready, observed.live_files
    if not ready or any(pod.template != trial.label for pod in ready):
        return False
    has_settings = _holds(files.get(deployment.rollout.variant.live_file), trial)
    return has_settings and not rejected_settings(ready, files) and not any(lags(pod, files) for pod in ready)


def _holds(live_config: str | None, revision: Revision) -> bool:
    return revision.content.settings.same_as(Settings.read(live_config))


def _cause_to_go_back(
    observed: Observed, diagnosis: Diagnosis, deployment: Deployment, serving: Revision
) -> Finding | None:
    """A failing candidate that has cost no pod stays deployed, so that it goes on when its cause is mended.

    It does so only until the service is due to sleep, which it cannot while a candidate is on trial.
    """
    rollout = deployment.rollout
    left = [pod.variant for pod in observed.servers if pod.variant and pod.template == serving.label]
    # Pods that lack the candidate's keys are closed, and as good as gone.
    kept = sum(each.enforces(rollout.variant.keys) for each in left)
    if kept >= min(observed.controls.replicas, deployment.replicas) and not (kept and observed.demand.is_idle):
        return None
    shape = replace(shape_of(deployment.pods.template), variant=rollout.variant)
    finding = progress_of(observed, diagnosis, shape).finding
    if finding.severity is Severity.FAILED:
        return finding
    if rejected := rejected_settings(observed.servers_of(rollout.variant), observed.live_files):
        return rejected
    if lost := _lost_again_and_again(observed, rollout):
        return lost
    overdue = rollout.held_since and observed.seconds_since(rollout.held_since) >= PATIENCE_SECONDS
    if finding.severity and overdue and not _would_wait_too(observed, shape, shape_of(serving.pods.template)):
        return finding
    return None


def _lost_again_and_again(observed: Observed, rollout: Rollout) -> Finding | None:
    """Returns the cause if kubelets keep evicting or refusing the rollout's pods.

    A refused pod is replaced at once, so a node that is behind for a moment refuses several before it admits one.
    """
    endings = [each for each in observed.endings_of(rollout.variant).values() if each.at >= rollout.began_at]
    evicted = [each for each in endings if not each.was_refused]
    if len(evicted) > _MOST_EVICTIONS:
        return Finding(Phase.PENDING, EVICTED, f"its pods are evicted again and again: {evicted[-1].cause}")
    admitted = (pod.created for pod in observed.servers_of(rollout.variant) if pod.containers and pod.created)
    last_admitted = max(admitted, default=None)
    refused = [each for each in endings if each.was_refused and not (last_admitted and each.at <= last_admitted)]
    if refused and refused[-1].at - refused[0].at >= _LONGEST_REFUSAL:
        return Finding(Phase.PENDING, REFUSED_BY_NODE, f"its pods are refused again and again: {refused[-1].cause}")
    return None


def _would_wait_too(observed: Observed, candidate: Shape, serving: Shape) -> bool:
    """Whether the candidate only waits for a node or a quota, and a pod of the serving revision would too."""
    assert candidate.variant
    if candidate.placement != serving.placement:
        return False
    if shortage := shortage_of(observed, candidate.variant):
        asks_as_much = (serving.amounts.get(name, 0) >= candidate.amounts.get(name, 0) for name in shortage.amounts)
        return serving.nodes >= candidate.nodes and all(asks_as_much)
    return candidate.scheduling == serving.scheduling and not all(
        pod.has_node for pod in observed.servers_of(candidate.variant)
    )
