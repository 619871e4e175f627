"""The operator with 1,000 services in one namespace, and with 5,000 in 100, against itself with 100 in one.

Each side has a control plane and an operator of its own. The services are created at once, at 0 replicas. Each reaches
its true steady state: its inspection Job has run and is gone, it has a ControllerRevision, a ConfigMap, a Service and a
Deployment, and its status says `ScaledToZero`. The API server and the controllers are real. There is no node: a
stand-in ends each Job's pod with the report of one real inspection.

CPU to converge is the process's, from the first creation until that state holds and the operator sends no more
requests. Its start-up, which would flatter the ratio, is left out. It then idles for 20 seconds, too short to include
its reconcile of every service each ten minutes. So it is killed, and its successor's start shows what that costs.
Memory is the peak resident size of either process.

The API server does the counting: one FlowSchema matches the operator's writes, and one its reads. So a write counts
even if it changes nothing or is refused.
"""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import httpx
import psutil
import yaml

from benchmarks import control_plane, kubelet
from benchmarks.control_plane import ControlPlane
from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios, say
from benchmarks.servers import Server, peak_megabytes
from testbed import model
from testbed.cache import CHECKOUT
from testbed.hub import Hub
from testbed.kube import Json, condition, eventually
from textgen_cli.local import free_port
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind
from textgen_runtime.protocol.weights import ModelRequest, Report
from textgen_runtime.weights import inspect

_COMMAND = (sys.executable, "-m", "textgen_operator")
_CHILDREN = (Kind.CONTROLLER_REVISION, Kind.CONFIG_MAP, Kind.SERVICE, Kind.DEPLOYMENT)
_IDLE_SECONDS = 20
_QUIET_SECONDS = 3
_START_SECONDS = 120
_PATIENCE_SECONDS = 2400
_URI = f"hf://{model.REPO}"

_FLOWS = {
    "textgen-reads": ["get", "list"],
    "textgen-writes": ["create", "update", "patch", "delete", "deletecollection"],
}


class _Size(NamedTuple):
    services: int
    namespaces: int

    def __str__(self) -> str:
        where = "one namespace" if self.namespaces == 1 else f"{self.namespaces} namespaces"
        return f"{self.services:,} services in {where}"


_FEW = _Size(100, 1)
_MANY = (_Size(1000, 1), _Size(5000, 100))


class _Usage(NamedTuple):
    cpu_seconds: float
    reads: int
    writes: int

    def __str__(self) -> str:
        return f"{self.cpu_seconds:.1f} s of CPU, {self.reads:,} reads and {self.writes:,} writes"

    def since(self, earlier: "_Usage") -> "_Usage":
        return _Usage(self.cpu_seconds - earlier.cpu_seconds, self.reads - earlier.reads, self.writes - earlier.writes)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Run:
    converging: _Usage
    idling: _Usage
    restarting: _Usage
    peak_megabytes: float


def measure(rounds: int = 1) -> list[Figure]:
    report = _inspection()
    runs = alternate({str(size): partial(_run, report, size) for size in (_FEW, *_MANY)}, rounds)
    return [figure for size in _MANY for figure in _figures(size, runs[str(size)], runs[str(_FEW)])]


def _figures(size: _Size, runs: Sequence[_Run], few: Sequence[_Run]) -> list[Figure]:
    def own(what: str, values: list[float], unit: str = "", at_most: float | None = None) -> Figure:
        return Figure(what=f"Operator's {what}, {size}", values=values, unit=unit, at_most=at_most)

    ours = [1000 * run.converging.cpu_seconds / size.services for run in runs]
    theirs = [1000 * run.converging.cpu_seconds / _FEW.services for run in few]
    restarting = [1000 * run.restarting.cpu_seconds / size.services for run in runs]
    return [
        Figure(
            what=f"Operator's CPU for each to converge, {size}",
            against=f"itself with {_FEW.services}",
            values=ratios(ours, theirs),
            behind=medians(ours, theirs, "ms"),
            at_most=1.2,
        ),
        own("CPU for each to converge", ours, "ms", at_most=60),
        own("CPU for each after a restart", restarting, "ms"),
        own("peak memory", [run.peak_megabytes for run in runs], "MB", at_most=400),
        own("writes when idle", [run.idling.writes for run in runs], at_most=0),
        own("writes after a restart", [run.restarting.writes for run in runs], at_most=0),
    ]


def _inspection() -> Report:
    with Hub() as hub:
        hub.add(model.REPO, model.folder())
        return Report(inspection=inspect(ModelRequest(uri=_URI, endpoint=hub.endpoint)))


def _run(report: Report, size: _Size) -> _Run:
    with control_plane.running() as plane:
        api, count = plane.api, size.services
        spaces = _prepare(api, size)
        with _operator(plane) as operator:
            empty = _usage(api, operator)
            for number in range(count):
                path = _path(Kind.TEXTGEN_SERVICE, spaces[number % len(spaces)])
                api.post(path, json=_service(f"s{number}")).raise_for_status()
            _inspect(api, report, count)
            eventually(lambda: _is_quiet(api) and _steady_services(api) == count, within=_PATIENCE_SECONDS)
            eventually(lambda: _is_quiet(api), within=_PATIENCE_SECONDS)
            converged = _usage(api, operator)
            converging = converged.since(empty)
            say(f"converged with {converging}")
            if converging.writes < count * len(_CHILDREN):
                raise BenchmarkError(f"the API server counted only {converging.writes} writes for {count} services")
            time.sleep(_IDLE_SECONDS)
            idled, first_peak = _usage(api, operator), peak_megabytes(operator.process.pid)
            say(f"idled with {idled.since(converged)}")

        with _operator(plane) as operator:
            eventually(lambda: _is_quiet(api) and _services_seen(operator) == count, within=_PATIENCE_SECONDS)
            restarting = _usage(api, operator).since(idled._replace(cpu_seconds=0))
            peak = max(first_peak, peak_megabytes(operator.process.pid))
        say(f"restarted with {restarting}; at most {peak:.0f} MB")
        return _Run(converging=converging, idling=idled.since(converged), restarting=restarting, peak_megabytes=peak)


def _prepare(api: httpx.Client, size: _Size) -> list[str]:
    """Creates the CRDs, the FlowSchemas that count and the namespaces, and returns the namespaces' names."""
    for kind in (Kind.TEXTGEN_SERVICE, Kind.TEXTGEN_GATEWAY):
        crd = yaml.safe_load((CHECKOUT / f"crds/{kind.plural}.textgen.dev.yaml").read_text())
        api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=crd).raise_for_status()
        eventually(partial(api.get, _path(kind)), lambda reply: reply.is_success, within=_START_SECONDS)
    # The Lease is renewed all the time, so its requests are not counted.
    groups = sorted({kind.api_version.rpartition("/")[0] for kind in Kind if kind is not Kind.LEASE})
    anywhere = {"apiGroups": groups, "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    for name, verbs in _FLOWS.items():
        subjects = [{"kind": "User", "user": {"name": control_plane.OPERATOR}}]
        spec = {
            "priorityLevelConfiguration": {"name": "workload-low"},  # as for any service account
            "rules": [{"subjects": subjects, "resourceRules": [anywhere | {"verbs": verbs}]}],
        }
        flow = {"metadata": {"name": name}, "spec": spec}
        api.post("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas", json=flow).raise_for_status()
    spaces = [f"team{number}" for number in range(size.namespaces)]
    for name in spaces:
        api.post("/api/v1/namespaces", json={"metadata": {"name": name}}).raise_for_status()
    accounts = [f"/api/v1/namespaces/{name}/serviceaccounts/default" for name in spaces]
    eventually(lambda: all(api.get(path).is_success for path in accounts), within=_START_SECONDS)
    return spaces


@contextlib.contextmanager
def _operator(plane: ControlPlane) -> Iterator[Server]:
    """Starts an operator, yields once it leads and sends no more requests, and kills it at the end."""
    port = free_port()
    environment = {
        "KUBECONFIG": str(plane.operators_kubeconfig),
        "TEXTGEN_OPERATOR_METRICS_PORT": str(port),
        "TEXTGEN_OPERATOR_POD": "operator",  # A successor of the same name need not wait for the Lease.
    }
    # In a pod, the operator would prefer that pod's cluster to the kubeconfig.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
    log = plane.folder / "operator.log"
    with (
        log.open("w") as output,
        subprocess.Popen(_COMMAND, env=inherited | environment, stdout=output, stderr=output) as process,
    ):
        try:
            eventually(log.read_text, lambda text: "operator leads" in text, within=_START_SECONDS)
            eventually(lambda: _is_quiet(plane.api), within=_PATIENCE_SECONDS)
            yield Server(port, psutil.Process(process.pid))
        finally:
            process.kill()


def _path(kind: Kind, namespace: str | None = None) -> str:
    root = "apis" if "/" in kind.api_version else "api"
    return "/".join(["", root, kind.api_version, *(["namespaces", namespace] if namespace else []), kind.plural])


def _service(name: str) -> Json:
    spec = {"model": {"uri": _URI}, "accelerator": {"type": "cpu"}, "replicas": 0}
    return Kind.TEXTGEN_SERVICE.header | {"metadata": {"name": name}, "spec": spec}


def _inspect(api: httpx.Client, report: Report, count: int) -> None:
    finished: set[str] = set()

    def finish_more() -> int:
        finished.update(kubelet.finish_pods(api, report))
        return len(finished)

    eventually(finish_more, lambda so_far: so_far >= count, within=_PATIENCE_SECONDS)


def _steady_services(api: httpx.Client) -> int:
    def listed(kind: Kind, labels: str = "") -> list[Json]:
        return list(api.get(_path(kind), params={"labelSelector": labels}).raise_for_status().json()["items"])

    if listed(Kind.JOB) or listed(Kind.POD):
        return 0
    children = {kind: listed(kind, names.SERVICE_LABEL) for kind in _CHILDREN}
    reasons = [condition(each.get("status", {}), "Ready").get("reason") for each in listed(Kind.TEXTGEN_SERVICE)]
    # Until Kubernetes has finished with a Deployment, the operator hears more of it.
    available = [condition(each["status"], "Available").get("status") for each in children[Kind.DEPLOYMENT]]
    return min(reasons.count("ScaledToZero"), available.count("True"), *map(len, children.values()))


def _requests(api: httpx.Client) -> list[int]:
    """The reads and the writes so far."""
    text = api.get("/metrics").raise_for_status().text
    series = r'apiserver_flowcontrol_(?:dispatched|rejected)_requests_total\{{flow_schema="{}".* (\S+)'
    return [sum(int(float(value)) for value in re.findall(series.format(name), text)) for name in _FLOWS]


def _is_quiet(api: httpx.Client) -> bool:
    before = _requests(api)
    time.sleep(_QUIET_SECONDS)
    return _requests(api) == before


def _usage(api: httpx.Client, operator: Server) -> _Usage:
    return _Usage(operator.cpu_seconds(), *_requests(api))


def _services_seen(operator: Server) -> int:
    metrics = httpx.get(f"{operator.url}/metrics", trust_env=False, timeout=_START_SECONDS).raise_for_status()
    return metrics.text.count("\ntextgen_service_phase{")
