"""Observe, diagnose, plan, apply, report."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from textgen_crds.gateway import GatewaySpec
from textgen_crds.service import API_VERSION, Metadata
from textgen_crds.status import Condition, Reported
from textgen_operator import metrics
from textgen_operator.kube.api import Api, ApiError, NotLeadingError
from textgen_operator.kube.work_queue import Key
from textgen_operator.kube.writes import Refusal, Write
from textgen_operator.observe.gateway_observer import GatewayObserver, gateway_name
from textgen_operator.observe.observer import Observer
from textgen_operator.plan.gateway import plan_gateway
from textgen_operator.plan.planner import plan
from textgen_operator.plan.scaling import scaled
from textgen_operator.status.diagnosis import diagnose
from textgen_operator.status.gateway import report_gateway
from textgen_operator.status.health import seconds_until_stalled
from textgen_operator.status.report import Report, report
from textgen_runtime.config.defaults import Defaults

_log = logging.getLogger(__name__)

_RESYNC_SECONDS = 600  # in case a watch lost an event
_NOT_LEADING_SECONDS = 1  # The key then waits in the queue, for the next spell as the leader.


async def reconcile(
    api_in: Callable[[str], Api], observer: Observer, gateways: GatewayObserver, defaults: Defaults, key: Key
) -> float | None:
    """Returns the seconds after which to run again even if nothing is heard."""
    with metrics.RECONCILE_SECONDS.time(), metrics.RECONCILE_ERRORS.count_exceptions():
        try:
            if name := gateway_name(key):
                return await _reconcile_gateway(api_in(key.namespace), gateways, defaults, key, name)
            return await _reconcile(api_in(key.namespace), observer, defaults, key)
        except NotLeadingError:
            return _NOT_LEADING_SECONDS
        except ApiError as error:
            if error.namespace_is_going:
                return None
            raise


async def _reconcile(api: Api, observer: Observer, defaults: Defaults, key: Key) -> float | None:
    observed = await observer.observe(api, key)
    if observed is None:
        metrics.forget(key)
        return None
    diagnosis = diagnose(observed)
    steps = plan(observed, diagnosis, defaults)
    observer.expect(key, steps.writes)
    # A write that is refused holds up only what needs it: the next plan goes around it.
    while refusal := await _apply(api, key, steps.writes):
        observed = replace(observed, refusals=[*observed.refusals, refusal])
        steps = plan(observed, diagnosis, defaults)
        observer.expect(key, steps.writes)
    told = report(observed, steps)
    controls = scaled(observed, steps.scale).resource.controls
    metrics.record(key, told.status, controls.replicas if controls else None)
    await _publish(api, key, observed.owner, told)
    return _next_run(steps.again_in, told.status.conditions, observed.now)


async def _reconcile_gateway(
    api: Api, observer: GatewayObserver, defaults: Defaults, key: Key, name: str
) -> float | None:
    observed = await observer.observe(api, key, name)
    if observed is None:
        metrics.record_gateway(key.namespace, name, None, None)
        return None
    steps = plan_gateway(observed, defaults)
    while refusal := await _apply(api, key, steps.writes):
        observed = replace(observed, refusals=[*observed.refusals, refusal])
        steps = plan_gateway(observed, defaults)
    told = report_gateway(observed, steps)
    wanted = observed.spec.replicas if isinstance(observed.spec, GatewaySpec) else None
    metrics.record_gateway(key.namespace, name, told.status, wanted)
    await _publish(api, key, observed.owner, told)
    return _next_run(steps.again_in, told.status.conditions, observed.now)


def _next_run(planned: float | None, conditions: Sequence[Condition], now: datetime) -> float:
    """Returns the seconds until the plan's own timer, or until the status would have to say that it has stalled."""
    return min(filter(None, [planned, seconds_until_stalled(conditions, now)]), default=_RESYNC_SECONDS)


async def _apply(api: Api, key: Key, writes: Sequence[Write]) -> Refusal | None:
    """Stops at the first write that is refused, and returns that."""
    for write in writes:
        try:
            await api.write(write)
        except ApiError as error:
            if error.namespace_is_going or not error.is_refusal:
                raise
            return Refusal(write, str(error))
        _log.info("%s: %s %s", key, write.verb, write.ref)
    return None


async def _publish(api: Api, key: Key, owner: Metadata, told: Report[Reported]) -> None:
    try:
        if told.changed:
            # With the UID, this cannot land on a new resource of the same name.
            metadata = {"name": owner.name, "uid": owner.uid}
            status = told.status.model_dump(mode="json", exclude_none=True)
            await api.apply(
                {"apiVersion": API_VERSION, "kind": owner.kind, "metadata": metadata, "status": status}, "status"
            )
        for event in told.events:
            _log.info("%s: %s: %s", key, event["reason"], event["message"])
            await api.create(event)
    except ApiError as error:
        if error.status not in (404, 409):  # Else the resource went meanwhile.
            raise
