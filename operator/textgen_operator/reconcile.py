"""Observe, diagnose, plan, apply, report."""

import logging
from collections.abc import Callable
from dataclasses import replace

from textgen_operator import metrics
from textgen_operator.kube.api import Api, ApiError, NotLeadingError
from textgen_operator.kube.objects import Kind
from textgen_operator.kube.work_queue import Key
from textgen_operator.kube.writes import Refusal
from textgen_operator.observe.observed import Observed
from textgen_operator.observe.observer import Observer
from textgen_operator.plan.planner import Plan, plan
from textgen_operator.plan.scaling import scaled
from textgen_operator.status.diagnosis import diagnose
from textgen_operator.status.health import seconds_until_stalled
from textgen_operator.status.report import Report, report
from textgen_runtime.config.defaults import Defaults

_log = logging.getLogger(__name__)

_RESYNC_SECONDS = 600  # in case a watch lost an event
_NOT_LEADING_SECONDS = 1  # The key then waits in the queue, for the next spell as the leader.


async def reconcile(api_in: Callable[[str], Api], observer: Observer, defaults: Defaults, key: Key) -> float | None:
    """Returns the seconds after which to run again even if nothing is heard."""
    with metrics.RECONCILE_SECONDS.time(), metrics.RECONCILE_ERRORS.count_exceptions():
        try:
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
    # A write that is refused holds up only what needs it: the next plan goes around it.
    while refusal := await _apply(api, key, steps):
        observed = replace(observed, refusals=[*observed.refusals, refusal])
        steps = plan(observed, diagnosis, defaults)
    told = report(observed, steps)
    await _publish(api, key, scaled(observed, steps.scale), told)
    timers = (steps.again_in, seconds_until_stalled(told.status, observed.now))
    return min(filter(None, timers), default=_RESYNC_SECONDS)


async def _apply(api: Api, key: Key, steps: Plan) -> Refusal | None:
    """Stops at the first write that is refused, and returns that."""
    for write in steps.writes:
        try:
            await api.write(write)
        except ApiError as error:
            if error.namespace_is_going or not error.is_refusal:
                raise
            return Refusal(write, str(error))
        _log.info("%s: %s %s", key, write.verb, write.ref)
    return None


async def _publish(api: Api, key: Key, observed: Observed, told: Report) -> None:
    controls = observed.resource.controls
    metrics.record(key, told.status, controls.replicas if controls else None)
    try:
        if told.changed:
            # With the UID, this cannot land on a new resource of the same name.
            metadata = {"name": key.name, "uid": observed.resource.metadata.uid}
            status = told.status.model_dump(mode="json", exclude_none=True)
            await api.apply(Kind.TEXTGEN_SERVICE.header | {"metadata": metadata, "status": status}, "status")
        for event in told.events:
            _log.info("%s: %s: %s", key, event["reason"], event["message"])
            await api.create(event)
    except ApiError as error:
        if error.status not in (404, 409):  # Else the resource went meanwhile.
            raise
