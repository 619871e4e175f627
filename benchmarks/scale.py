"""The operator with 1,000 services at 0 replicas, against itself with 100. Runs inside the test cluster.

The operator is the chart's, started afresh for each side. The services are created at once, over ten namespaces. Each
reaches its true steady state: its inspection Job has run and is gone, it has a ConfigMap, a Service and a Deployment,
and its status says `ScaledToZero`. All of Kubernetes is real except the kubelet of the Jobs' pods: a stand-in ends each
with the report of one real inspection.

CPU to converge is the process's, from the first creation until that state holds and the operator has stopped asking.
Its start-up is left out, which would flatter the ratio. It then idles for 20 seconds, which is too short to hold the
look that it takes at every service each ten minutes. Then it is killed, and its successor takes that very look. Memory
is the peak resident size of either process.

The API server does the counting: one FlowSchema matches the operator's writes, and one its reads. So a write counts
even if it changes nothing or is refused.
"""

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import httpx
import psutil

from benchmarks import kubelet
from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios, say
from benchmarks.servers import peak_megabytes
from testbed import model, node_config, target
from testbed.kube import Cluster, Json, Namespace, Operator, condition, eventually
from textgen_operator.kube.objects import Kind
from textgen_runtime.protocol.weights import ModelRequest, Report
from textgen_runtime.weights import inspect

_FEW, _MANY = 100, 1000
_NAMESPACES = 10
_CHILDREN = ("configmaps", "services", "deployments")
_IDLE_SECONDS = 20
_QUIET_SECONDS = 3
_PATIENCE_SECONDS = 480
_URI = f"hf://{model.REPO}"

_FLOW_SCHEMAS = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"
_FLOWS = {
    "textgen-reads": ["get", "list"],
    "textgen-writes": ["create", "update", "patch", "delete", "deletecollection"],
}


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


def measure(rounds: int = 2) -> list[Figure]:
    if not (where := target.current()).is_test_cluster:
        raise BenchmarkError("this adds a node and reads the operator's process, so it runs only on the test cluster")
    report = Report(inspection=inspect(ModelRequest(uri=_URI, endpoint=node_config.HUB)))
    with Cluster.connected(where) as cluster, cluster.operator() as operator, _counting(cluster.api, operator):
        sides = {f"{count:,} services": partial(_run, cluster, operator, report, count) for count in (_FEW, _MANY)}
        few, many = alternate(sides, rounds).values()
    return _figures(many, few)


def _figures(many: Sequence[_Run], few: Sequence[_Run]) -> list[Figure]:
    services = f"{_MANY:,} services"

    def cpu(what: str, part: Callable[[_Run], _Usage], at_most: float | None = None) -> Figure:
        ours, theirs = ([part(run).cpu_seconds for run in side] for side in (many, few))
        return Figure(
            what=f"Operator's CPU {what}, {services}",
            against=f"itself with {_FEW:,}",
            values=ratios(ours, theirs),
            behind=medians(ours, theirs, "s"),
            at_most=at_most,
        )

    def own(what: str, values: list[float], unit: str = "", at_most: float | None = None) -> Figure:
        return Figure(what=f"Operator's {what}, {services}", values=values, unit=unit, at_most=at_most)

    return [
        cpu("to converge", lambda run: run.converging, at_most=12),
        cpu("to start and look at each", lambda run: run.restarting),
        own("CPU between looks", [1000 * run.idling.cpu_seconds / _IDLE_SECONDS for run in many], "millicores"),
        own("peak memory", [run.peak_megabytes for run in many], "MB", at_most=200),
        own("writes to converge", [run.converging.writes for run in many]),
        own("writes when idle", [run.idling.writes for run in many], at_most=0),
        own("writes after a restart", [run.restarting.writes for run in many], at_most=0),
    ]


def _run(cluster: Cluster, operator: Operator, report: Report, count: int) -> _Run:
    api = cluster.api
    with kubelet.node(api), _namespaces(cluster) as spaces:
        process = _restarted(operator)
        empty = _usage(api, process)
        for number in range(count):
            path = f"/apis/{Kind.TEXTGEN_SERVICE.api_version}/namespaces/{spaces[number % len(spaces)].name}"
            api.post(f"{path}/{Kind.TEXTGEN_SERVICE.plural}", json=_service(f"s{number}")).raise_for_status()
        _inspect(api, report, count)
        eventually(lambda: _is_quiet(api) and sum(map(_steady_services, spaces)) == count, within=_PATIENCE_SECONDS)
        eventually(lambda: _is_quiet(api), within=_PATIENCE_SECONDS)
        converged = _usage(api, process)
        converging = converged.since(empty)
        say(f"converged with {converging}")
        if converging.writes < count * len(_CHILDREN):
            raise BenchmarkError(f"the API server counted only {converging.writes} writes for {count} services")

        time.sleep(_IDLE_SECONDS)
        idled, first_peak = _usage(api, process), peak_megabytes(process.pid)

        process = _restarted(operator)
        eventually(lambda: _is_quiet(api), within=_PATIENCE_SECONDS)
        restarting = _usage(api, process).since(idled._replace(cpu_seconds=0))
        peak = max(first_peak, peak_megabytes(process.pid))
        say(f"restarted with {restarting}; at most {peak:.0f} MB")
        if (seen := _services_seen(operator)) != count:
            raise BenchmarkError(f"the restarted operator has looked at {seen} of {count} services")
        return _Run(converging=converging, idling=idled.since(converged), restarting=restarting, peak_megabytes=peak)


@contextlib.contextmanager
def _namespaces(cluster: Cluster) -> Iterator[list[Namespace]]:
    """Gone when the block has ended, so that no side pays for the deletion of another."""
    with contextlib.ExitStack() as stack:
        spaces = [stack.enter_context(cluster.namespace()) for _ in range(_NAMESPACES)]
        yield spaces
    paths = [f"/api/v1/namespaces/{space.name}" for space in spaces]
    eventually(lambda: not any(cluster.api.get(path).is_success for path in paths), within=_PATIENCE_SECONDS)


def _service(name: str) -> Json:
    spec = {
        "model": {"uri": _URI},
        "accelerator": {"type": "cpu"},
        "replicas": 0,
        "podTemplate": {"spec": kubelet.PLACEMENT},
    }
    return Kind.TEXTGEN_SERVICE.header | {"metadata": {"name": name}, "spec": spec}


def _inspect(api: httpx.Client, report: Report, count: int) -> None:
    finished: set[str] = set()

    def finish_more() -> int:
        finished.update(kubelet.finish_pods(api, report))
        return len(finished)

    eventually(finish_more, lambda so_far: so_far >= count, within=_PATIENCE_SECONDS)


def _steady_services(space: Namespace) -> int:
    if space.select("jobs") or space.select("pods"):
        return 0
    children = {plural: space.select(plural, "textgen.dev/service") for plural in _CHILDREN}
    reasons = [condition(each.get("status", {}), "Ready").get("reason") for each in space.select("textgenservices")]
    # Until Kubernetes has finished with a Deployment, the operator hears more of it.
    available = [condition(each["status"], "Available").get("status") for each in children["deployments"]]
    return min(reasons.count("ScaledToZero"), available.count("True"), *map(len, children.values()))


@contextlib.contextmanager
def _counting(api: httpx.Client, operator: Operator) -> Iterator[None]:
    (pod,) = operator.pods()
    account = {"name": pod["spec"]["serviceAccountName"], "namespace": operator.home.name}
    groups = sorted({kind.api_version.rpartition("/")[0] for kind in Kind if kind is not Kind.LEASE})  # It never rests.
    anywhere = {"apiGroups": groups, "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    with contextlib.ExitStack() as stack:
        for name, verbs in _FLOWS.items():
            subjects = [{"kind": "ServiceAccount", "serviceAccount": account}]
            spec = {
                "priorityLevelConfiguration": {"name": "workload-low"},  # as for any service account
                "rules": [{"subjects": subjects, "resourceRules": [anywhere | {"verbs": verbs}]}],
            }
            api.post(_FLOW_SCHEMAS, json={"metadata": {"name": name}, "spec": spec}).raise_for_status()
            stack.callback(api.delete, f"{_FLOW_SCHEMAS}/{name}")
        yield


def _requests(api: httpx.Client) -> list[int]:
    """The reads and the writes so far."""
    text = api.get("/metrics").raise_for_status().text
    series = r'apiserver_flowcontrol_(?:dispatched|rejected)_requests_total\{{flow_schema="{}".* (\S+)'
    return [sum(int(float(value)) for value in re.findall(series.format(name), text)) for name in _FLOWS]


def _is_quiet(api: httpx.Client) -> bool:
    before = _requests(api)
    time.sleep(_QUIET_SECONDS)
    return _requests(api) == before


def _usage(api: httpx.Client, process: psutil.Process) -> _Usage:
    times = process.cpu_times()
    return _Usage(times.user + times.system, *_requests(api))


def _restarted(operator: Operator) -> psutil.Process:
    with operator.killed():
        pass
    for process in psutil.process_iter(["cmdline"]):
        if process.info["cmdline"] == ["python", "-m", "textgen_operator"]:
            return process
    raise BenchmarkError("the operator's pod is ready, but its process is not on this node")


def _services_seen(operator: Operator) -> int:
    (pod,) = operator.pods()
    metrics = httpx.get(f"http://{pod['status']['podIP']}:9090/metrics", trust_env=False).raise_for_status()
    return metrics.text.count("\ntextgen_service_phase{")
