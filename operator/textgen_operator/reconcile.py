"""Observe, plan, apply."""

import logging

from kubernetes.aio.client import ApiClient

from textgen_operator import metrics, names
from textgen_operator.api import Api, ApiError
from textgen_operator.objects import Kind, name_of
from textgen_operator.observe import Observer
from textgen_operator.observed import Observed
from textgen_operator.plan import Plan, halted, plan
from textgen_operator.work_queue import Key
from textgen_runtime.config.defaults import Defaults

_log = logging.getLogger(__name__)

_RESYNC_SECONDS = 600  # in case a watch lost an event
_REFUSED_RETRY_SECONDS = 30


async def reconcile(client: ApiClient, observer: Observer, defaults: Defaults, key: Key) -> float | None:
    """Returns the seconds after which to run again even if nothing is heard."""
    with metrics.RECONCILE_SECONDS.time(), metrics.RECONCILE_ERRORS.count_exceptions():
        return await _reconcile(Api(client, key.namespace), observer, defaults, key)


async def _reconcile(api: Api, observer: Observer, defaults: Defaults, key: Key) -> float | None:
    observed = await observer.observe(api, key)
    if observed is None:
        metrics.record_phase(key, None)
        return None
    steps = plan(observed, defaults)
    try:
        await _change_children(api, key, steps)
    except ApiError as error:
        if error.namespace_is_going:
            return None
        if not error.is_refusal:
            raise
        await _report(api, key, observed, halted(observed, "ChildRejected", f"the API server refuses a child: {error}"))
        return _REFUSED_RETRY_SECONDS
    await _report(api, key, observed, steps)
    return steps.again_in or _RESYNC_SECONDS


async def _change_children(api: Api, key: Key, steps: Plan) -> None:
    for manifest in steps.apply:
        await api.apply(manifest)
        _log.info("%s: applied %s %s", key, manifest["kind"], name_of(manifest))
    for manifest in steps.release:
        await api.release(manifest)
        _log.info("%s: released %s %s", key, manifest["kind"], name_of(manifest))
    for manifest in steps.prune:
        await api.delete(manifest)
        _log.info("%s: deleted %s %s", key, manifest["kind"], name_of(manifest))
    for touch in steps.touch:
        await api.annotate(Kind.POD, touch.pod, {names.RELOAD: touch.value})
        _log.info("%s: had pod %s refresh its volumes", key, touch.pod)


async def _report(api: Api, key: Key, observed: Observed, steps: Plan) -> None:
    metrics.record_phase(key, (steps.status or observed.status).phase)
    try:
        if steps.status:
            # With the UID, this cannot land on a new resource of the same name.
            metadata = {"name": key.name, "uid": observed.metadata.uid}
            status = steps.status.model_dump(mode="json", exclude_none=True)
            await api.apply(Kind.TEXTGEN_SERVICE.header | {"metadata": metadata, "status": status}, "status")
        for event in steps.events:
            _log.info("%s: %s: %s", key, event["reason"], event["message"])
            await api.create(event)
    except ApiError as error:
        if error.status not in (404, 409) and not error.namespace_is_going:  # Else the resource went meanwhile.
            raise
