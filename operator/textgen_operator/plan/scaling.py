"""How many replicas a service has now: the spec's, more under load, or none while it sleeps.

The rest of the plan finds that count in the place of `replicas`, and need not know where it came from. The spec is
never written, so whoever sets `replicas`, be it an HPA, sets the floor and meets no opposition.
"""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from textgen_crds.status import Phase
from textgen_operator.findings import Diagnosis, Finding, Severity
from textgen_operator.kube.objects import Kind
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.revisions import Scale
from textgen_operator.plan.capacity import shortage_of
from textgen_operator.plan.claims import missing_claim
from textgen_operator.plan.history import History
from textgen_operator.plan.source_watch import watch_source
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.pod import ADMIN_PORT

_DRAIN_STEP_SECONDS = 20  # well within the time for which routers wait for a pod that is held up


class Scaling(NamedTuple):
    scale: Scale | None
    """`None` if the spec alone decides."""
    again_in: float | None = None


def scaling(observed: Observed, diagnosis: Diagnosis, history: History, defaults: Defaults) -> Scaling:
    controls, now = observed.controls, observed.now
    if not (controls.autoscaling and controls.replicas):
        return Scaling(None)
    # Autoscaling that is new starts from what runs, which may be more than the floor that came with it.
    running = observed.deployment.replicas if observed.deployment else 0
    before = observed.scale or Scale(replicas=running or controls.replicas)
    if before.slept_at:
        demand = observed.demand
        is_asked = demand.is_holding or (demand.asked_at is not None and demand.asked_at > before.slept_at)
        might_miss_a_request = demand.is_deaf or demand.unheard
        # The Deployment would keep an old pod that it has not stopped yet, and with it the candidate's device.
        has_trial = _is_on_trial(observed, history) and not observed.servers
        if is_asked or might_miss_a_request or has_trial or not controls.zero_after_seconds:
            return Scaling(Scale(replicas=controls.replicas, woken_at=now))
        return Scaling(before)

    could_wake = _could_wake(observed, diagnosis, history, defaults)
    if could_wake and observed.demand.is_idle and (failure := _failure_of_all(observed, diagnosis)):
        return Scaling(Scale(replicas=0, slept_at=now, failure=f"{failure.reason}: {failure.message}"))
    until_sleep = _seconds_until_sleep(observed, history) if could_wake else None
    if until_sleep is not None and until_sleep <= 0:
        return Scaling(Scale(replicas=0, slept_at=now))
    replicas, until_fewer = _following_load(observed, diagnosis, before.replicas)
    scale = Scale(replicas=replicas, woken_at=_waking_since(observed, before))
    return Scaling(scale, min(filter(None, [until_sleep, until_fewer]), default=None))


def scaled(observed: Observed, scale: Scale | None) -> Observed:
    """Returns the observation with this decision in the place of the last one, and its count as `replicas`."""
    if scale and observed.resource.controls:
        observed = observed.with_controls(replicas=scale.replicas)
    return replace(observed, scale=scale)


def unknown_load(observed: Observed) -> Finding | None:
    if not (observed.scale and (pod := observed.demand.unheard)):
        return None
    message = (
        f"the operator cannot read the load of pod {pod}, so no replica goes and the service does not sleep: "
        f"let the operator reach port {ADMIN_PORT} of the service's pods"
    )
    return Finding(Phase.READY, "LoadUnknown", message, Severity.HELD_UP)


def _waking_since(observed: Observed, before: Scale) -> datetime | None:
    """A wake's time moves on while an old pod drains, since the new one may need that pod's device."""
    if observed.ready or not before.woken_at:
        return None
    drains = any(pod.variant and pod.stops_by and pod.stops_by > observed.now for pod in observed.pods)
    return (
        observed.now if drains and observed.seconds_since(before.woken_at) >= _DRAIN_STEP_SECONDS else before.woken_at
    )


def _is_on_trial(observed: Observed, history: History) -> bool:
    """Whether pods must run to show that the deployed revision works. A request should not be the one to find out."""
    candidate, deployment = history.candidate, observed.deployment
    if not history.serving:
        return True
    return bool(candidate and not candidate.record.failure and deployment and deployment.pods.label == candidate.label)


def _could_wake(observed: Observed, diagnosis: Diagnosis, history: History, defaults: Defaults) -> bool:
    """Whether a request would reach a router and be taken, and nothing is known that would then keep a pod away."""
    if not observed.routes_traffic or any(pod.router and pod.router.has_keys is False for pod in observed.routers):
        return False
    if any(each.write.ref.kind is Kind.CONFIG_MAP for each in observed.refusals):  # It could not note that it sleeps.
        return False
    if _is_on_trial(observed, history) and not _waits_for_an_old_pod(observed):
        return False
    source = watch_source(observed, diagnosis, history.serving, defaults)
    return not (missing_claim(observed) or source.finding)


def _waits_for_an_old_pod(observed: Observed) -> bool:
    """Whether the candidate lacks only what the ready pods hold. Sleep frees that, and it is tried then."""
    if not observed.deployment:
        return False
    variant = observed.deployment.rollout.variant
    shortage, old = shortage_of(observed, variant), [pod for pod in observed.ready if pod.variant != variant]
    return shortage is not None and any(map(shortage.is_met_by, old))


def _failure_of_all(observed: Observed, diagnosis: Diagnosis) -> Finding | None:
    """Returns the cause if each pod that has a node is failing, and so holds its device for no one."""
    findings = [diagnosis.pods[pod.name] for pod in observed.servers if pod.has_node]
    return findings[0] if findings and all(each.severity is Severity.FAILED for each in findings) else None


def _seconds_until_sleep(observed: Observed, history: History) -> float | None:
    """Returns `None` unless it is idle and a pod of the serving revision answers.

    The time counts from when a pod turned ready too, or a caller who gave up on a slow start would never be answered.
    """
    seconds, serving = observed.controls.zero_after_seconds, history.serving
    if not (seconds and serving and observed.demand.is_idle):
        return None
    proven = (pod.ready_since for pod in observed.answering if pod.template == serving.label)
    return min((seconds - observed.seconds_since(since) for since in proven if since), default=None)


def _following_load(observed: Observed, diagnosis: Diagnosis, before: int) -> tuple[int, float | None]:
    """Returns the count, and the seconds after which it may be lower though nothing else has changed.

    The load is that of all replicas together, so one that is still starting never makes it ask for another.
    """
    settings, floor, demand = observed.controls.autoscaling, observed.controls.replicas, observed.demand
    assert settings
    current = max(floor, min(before, settings.max_replicas or floor))
    enough = max(floor, demand.enough)
    if demand.tolerable > current:
        return enough, None
    # A replica takes minutes to start. Stopped on its way, or just after, it would be started again by the next burst.
    is_starting = any(not pod.ready and not diagnosis.pods[pod.name].severity for pod in observed.servers)
    if enough >= current or not demand.is_complete or is_starting:
        return current, None
    ages = (observed.seconds_since(pod.ready_since) for pod in observed.ready if pod.ready_since)
    left = max((settings.scale_down_seconds - age for age in ages), default=0)
    return (current, left) if left > 0 else (enough, None)
