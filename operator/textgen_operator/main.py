"""The operator's process: its watches, which only enqueue a key, its election, and its workers."""

import asyncio
import gc
import logging
import os
import signal
import socket
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import uvloop
from kubernetes.aio import config as kube_config
from kubernetes.aio.client import ApiClient, Configuration

from textgen_operator import endpoints, metrics
from textgen_operator.kube import names
from textgen_operator.kube.api import FAILURES, Api, Selection
from textgen_operator.kube.election import Election
from textgen_operator.kube.inventory import owner_of
from textgen_operator.kube.lister import Lister
from textgen_operator.kube.objects import Kind, Manifest, name_of
from textgen_operator.kube.watch import Watch
from textgen_operator.kube.work_queue import Key, WorkQueue
from textgen_operator.observe.gateway_observer import GatewayIndex, GatewayObserver
from textgen_operator.observe.observer import Observer
from textgen_operator.observe.pod_poller import PodPoller
from textgen_operator.reconcile import reconcile
from textgen_runtime.config.defaults import Defaults

_log = logging.getLogger(__name__)

_WORKERS = 8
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
    gc.freeze()  # so that a collection need not look at every module again
    gc.set_threshold(20_000)  # Most of what a reconcile allocates is then gone before one comes.
    uvloop.run(_operate(_defaults(os.environ.get("TEXTGEN_OPERATOR_CONFIG"))))


def _defaults(path: str | None) -> Defaults:
    try:
        return Defaults.model_validate_json(Path(path).read_bytes()) if path else Defaults()
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot use TEXTGEN_OPERATOR_CONFIG={path}: {error}") from None


async def _operate(defaults: Defaults) -> None:
    """Every operator watches and fills its queue, so one that becomes the leader has only to work it off."""
    queue, gateways, stop = WorkQueue(), GatewayIndex(), asyncio.Event()
    async with ApiClient(await _connection()) as client:
        home = Api(client, os.environ.get("TEXTGEN_OPERATOR_NAMESPACE", "default"))
        await _require_crd_and_lease(home, client.configuration.host)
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
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            apis = [Api(client, namespace) for namespace in defaults.namespaces] or [Api(client, None)]
            watches = [watch for api in apis for watch in _watches(api, queue, gateways)]
            lead = partial(_lead, api_in, queue, watches, defaults)
            tasks = [group.create_task(election.run(lead)), *(group.create_task(watch.run()) for watch in watches)]
            await stop.wait()
            for task in tasks:
                task.cancel()


def _watches(api: Api, queue: WorkQueue, gateways: GatewayIndex) -> list[Watch]:
    def service_changed(manifest: Manifest, gone: bool) -> None:
        namespace = manifest["metadata"]["namespace"]
        queue.add(Key(namespace, name_of(manifest)))
        for key in gateways.service_changed(namespace, manifest, gone=gone):
            queue.add(key)

    def gateway_changed(manifest: Manifest, gone: bool) -> None:
        queue.add(gateways.gateway_changed(manifest["metadata"]["namespace"], name_of(manifest), gone=gone))

    def child_changed(manifest: Manifest, _: bool) -> None:
        if key := owner_of(manifest):
            queue.add(key)

    return [
        Watch(api, Selection(Kind.TEXTGEN_SERVICE, whole=True), service_changed),
        Watch(api, Selection(Kind.TEXTGEN_GATEWAY), gateway_changed),
        *(Watch(api, Selection(kind, names.SERVICE_LABEL), child_changed) for kind in _CHILD_KINDS),
    ]


async def _lead(api_in: Callable[[str], Api], queue: WorkQueue, watches: list[Watch], defaults: Defaults) -> None:
    """Reconciles until cancelled."""
    kinds = [kind for kind in _CHILD_KINDS if kind is not Kind.NETWORK_POLICY or defaults.network_policy]
    queue.hurry()
    # Each router of a sleeping service keeps a connection waiting, so a limit on their number would starve the rest.
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        poller = PodPoller(session, queue.add)
        observers = Observer(poller, Lister(watches), kinds), GatewayObserver(poller, kinds)
        reconciler = partial(reconcile, api_in, *observers, defaults)
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(_WORKERS):
                    workers.create_task(queue.work(reconciler))
        finally:
            poller.close()
            metrics.forget_all()


async def _connection() -> Configuration:
    # Each watch holds a connection, so any limit would be used up by enough namespaces.
    configuration = Configuration(connection_pool_maxsize=0)
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            kube_config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
        else:
            await kube_config.load_kube_config(client_configuration=configuration)  # type: ignore[no-untyped-call]
    except kube_config.ConfigException as error:
        raise SystemExit(f"no cluster to operate: set KUBECONFIG, or run in a pod ({error})") from None
    # To heed the environment, aiohttp reads it in two threads for each request.
    server = urlsplit(configuration.host)
    has_proxy = server.scheme in getproxies() and not proxy_bypass(server.hostname or "")
    configuration.client_session_kwargs = {"trust_env": has_proxy}
    return configuration


async def _require_crd_and_lease(home: Api, host: str) -> None:
    """Without the services' CRD there is nothing to do, and without the Lease the operator would never lead."""
    try:
        known, has_gateways = await home.knows(Kind.TEXTGEN_SERVICE), await home.knows(Kind.TEXTGEN_GATEWAY)
        await home.get(Kind.LEASE, names.LEASE)
    except FAILURES as error:
        raise SystemExit(f"cannot use the API server at {host}: {error!r}") from None
    if not known:
        raise SystemExit(
            "the cluster has no TextGenService CRD: kubectl apply -f crds/textgenservices.textgen.dev.yaml"
        )
    if not has_gateways:
        _log.warning(
            "the cluster has no TextGenGateway CRD, so only services are served until it comes: "
            "kubectl apply -f crds/textgengateways.textgen.dev.yaml"
        )
