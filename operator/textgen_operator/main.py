"""The operator's process. kopf keeps the watches alive, and its handlers only enqueue a key.

kopf's timers, daemons and change handlers are left unused on purpose: they add a finalizer or write annotations.
"""

import asyncio
import logging
import os
import socket
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import kopf
from kubernetes.aio import config as kube_config
from kubernetes.aio.client import ApiClient, Configuration

from textgen_operator import endpoints, metrics
from textgen_operator.kube import names
from textgen_operator.kube.api import FAILURES, Api
from textgen_operator.kube.election import Election
from textgen_operator.kube.objects import Kind
from textgen_operator.kube.work_queue import Key, WorkQueue
from textgen_operator.observe.gateway_observer import GatewayIndex, GatewayObserver
from textgen_operator.observe.observer import Observer
from textgen_operator.observe.pod_poller import PodPoller
from textgen_operator.reconcile import reconcile
from textgen_runtime.config.defaults import Defaults

_log = logging.getLogger(__name__)

_WORKERS = 8
_CRD_POLL_SECONDS = 10
_CHILD_KINDS = (
    Kind.CONFIG_MAP,
    Kind.SERVICE,
    Kind.DEPLOYMENT,
    Kind.STATEFUL_SET,
    Kind.DISRUPTION_BUDGET,
    Kind.NETWORK_POLICY,
    Kind.CLAIM,
    Kind.JOB,
    Kind.POD,
    Kind.CONTROLLER_REVISION,
)


def run() -> None:
    """Runs until SIGTERM or SIGINT, with the administrator's defaults from the file in $TEXTGEN_OPERATOR_CONFIG."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kopf").setLevel(logging.WARNING)
    defaults = _defaults(os.environ.get("TEXTGEN_OPERATOR_CONFIG"))
    while asyncio.run(_operate(defaults)):
        _log.info("the cluster now has the TextGenGateway CRD: starting again, to watch it")


def _defaults(path: str | None) -> Defaults:
    try:
        return Defaults.model_validate_json(Path(path).read_bytes()) if path else Defaults()
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot use TEXTGEN_OPERATOR_CONFIG={path}: {error}") from None


async def _operate(defaults: Defaults) -> bool:
    """Returns whether it ended only because the gateways' CRD has come, for which kopf must start anew.

    Every operator watches and fills its queue, so one that becomes the leader has only to work it off.
    """
    queue, crd_came = WorkQueue(), asyncio.Event()
    kinds = [kind for kind in _CHILD_KINDS if kind is not Kind.NETWORK_POLICY or defaults.network_policy]
    async with ApiClient(await _connection()) as client:
        home = Api(client, os.environ.get("TEXTGEN_OPERATOR_NAMESPACE", "default"))
        has_gateways = await _require_crd_and_lease(home, client.configuration.host)
        # A restarted container has its pod's name, and so need not wait for its own Lease to run out.
        identity = os.environ.get("TEXTGEN_OPERATOR_POD") or f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
        election = Election(home, identity)
        metrics.LEADER.set_function(election.leads)
        api_in = partial(Api, client, may_write=election.leads)
        _log.info("watching %s of %s", ", ".join(defaults.namespaces) or "all namespaces", client.configuration.host)
        async with (
            endpoints.serving(
                health_port=os.environ.get("TEXTGEN_OPERATOR_HEALTH_PORT"),
                metrics_port=os.environ.get("TEXTGEN_OPERATOR_METRICS_PORT"),
            ),
            asyncio.TaskGroup() as group,
        ):
            campaign = group.create_task(election.run(partial(_lead, api_in, queue, kinds, defaults)))
            registry = _handlers(queue, _CHILD_KINDS, campaign)
            if has_gateways:
                _watch_gateways(queue, registry)
            waiting = None if has_gateways else group.create_task(_await_gateway_crd(home, crd_came))
            await kopf.operator(
                registry=registry,
                settings=_kopf_settings(_CHILD_KINDS),
                clusterwide=not defaults.namespaces,
                namespaces=defaults.namespaces,
                standalone=True,
                stop_flag=crd_came,
            )
            if waiting:
                waiting.cancel()
    return crd_came.is_set()


async def _lead(api_in: Callable[[str], Api], queue: WorkQueue, kinds: Collection[Kind], defaults: Defaults) -> None:
    """Reconciles until cancelled."""
    queue.hurry()
    # Each router of a sleeping service keeps a connection waiting, so a limit on their number would starve the rest.
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        poller = PodPoller(session, queue.add)
        reconciler = partial(reconcile, api_in, Observer(poller, kinds), GatewayObserver(poller, kinds), defaults)
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(_WORKERS):
                    workers.create_task(queue.work(reconciler))
        finally:
            poller.close()
            metrics.forget_all()


async def _connection() -> Configuration:
    configuration = Configuration()
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            kube_config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
        else:
            await kube_config.load_kube_config(client_configuration=configuration)  # type: ignore[no-untyped-call]
    except kube_config.ConfigException as error:
        raise SystemExit(f"no cluster to operate: set KUBECONFIG, or run in a pod ({error})") from None
    return configuration


async def _require_crd_and_lease(home: Api, host: str) -> bool:
    """Returns whether the cluster has the gateways' CRD too.

    kopf would start without the services' CRD and never watch it, and without the Lease the operator would never lead.
    """
    try:
        known, has_gateways = await home.knows(Kind.TEXTGEN_SERVICE), await home.knows(Kind.TEXTGEN_GATEWAY)
        await home.get(Kind.LEASE, names.LEASE)
    except FAILURES as error:
        raise SystemExit(f"cannot use the API server at {host}: {error!r}") from None
    if not known:
        raise SystemExit(
            "the cluster has no TextGenService CRD: kubectl apply -f crds/textgenservices.textgen.dev.yaml"
        )
    return has_gateways


async def _await_gateway_crd(home: Api, came: asyncio.Event) -> None:
    _log.warning(
        "the cluster has no TextGenGateway CRD, so only services are served until it comes: "
        "kubectl apply -f crds/textgengateways.textgen.dev.yaml"
    )
    while not came.is_set():
        await asyncio.sleep(_CRD_POLL_SECONDS)
        with suppress(*FAILURES):
            if await home.knows(Kind.TEXTGEN_GATEWAY):
                came.set()


def _handlers(queue: WorkQueue, kinds: Collection[Kind], campaign: asyncio.Task[Any]) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_via_client)

    async def resource_changed(*, namespace: str | None, name: str | None, **_: Any) -> None:
        if namespace and name:
            queue.add(Key(namespace, name))

    async def child_changed(*, namespace: str | None, labels: kopf.Labels, **_: Any) -> None:
        # When a child loses its label, the watch reports it as deleted, with the labels that it had.
        await resource_changed(namespace=namespace, name=labels.get(names.SERVICE_LABEL))

    async def stopping(**_: Any) -> None:
        # kopf would wait for the workers for seconds, and then cancel them itself.
        campaign.cancel()
        await asyncio.wait([campaign])

    kopf.on.cleanup(registry=registry)(stopping)
    kopf.on.event(*_resource(Kind.TEXTGEN_SERVICE), registry=registry)(resource_changed)
    for kind in kinds:
        kopf.on.event(*_resource(kind), id=kind.plural, registry=registry)(child_changed)
    return registry


def _watch_gateways(queue: WorkQueue, registry: kopf.OperatorRegistry) -> None:
    """Their children need no handler of their own, since a child's label is its owner's key."""
    index = GatewayIndex()

    async def gateway_changed(*, event: kopf.RawEvent, namespace: str | None, name: str | None, **_: Any) -> None:
        if namespace and name:
            queue.add(index.gateway_changed(namespace, name, gone=event["type"] == "DELETED"))

    async def service_changed(*, event: kopf.RawEvent, namespace: str | None, **_: Any) -> None:
        for key in index.service_changed(namespace or "", dict(event["object"]), gone=event["type"] == "DELETED"):
            queue.add(key)

    kopf.on.event(*_resource(Kind.TEXTGEN_GATEWAY), registry=registry)(gateway_changed)
    kopf.on.event(*_resource(Kind.TEXTGEN_SERVICE), registry=registry)(service_changed)


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """kopf 1.45 copies each event's object three times to compare it, even with no change handler to tell."""

    def build(self, *, body: kopf.Body, extra_fields: object = None) -> kopf.BodyEssence:
        return {}


def _kopf_settings(kinds: Collection[Kind]) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.scanning.disabled = True  # Needs no right to watch CRDs and namespaces.
    # A connection that died silently is noticed when the server's own timeout does not arrive.
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    # kopf would hold all objects of a kind at once: in one list, and then each in a worker that lingers for seconds.
    settings.watching.chunk_size = 100
    settings.queueing.idle_timeout = 0.01
    for kind in kinds:
        settings.watching.label_selectors[_resource(kind)] = names.SERVICE_LABEL
    return settings


def _resource(kind: Kind) -> tuple[str, str]:
    return kind.api_version, kind.plural
