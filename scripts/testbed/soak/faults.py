"""The faults, and the harm that each may do. Each returns what shows that it happened, or raises."""

import contextlib
import math
import random
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from testbed import node_programs
from testbed.kube import ClusterError, Json, Namespace, container_status, eventually, kill_container
from testbed.soak import changes, nodes
from testbed.soak.stage import NAME, REPLICAS, Stage

# Three readiness probes must fail, and kube-proxy must hear of it. From then on the other replica takes every request.
_REROUTING_SECONDS = 15
_MIB = 2**20
_HELD_AT = 200 * _MIB
_READ_AHEAD = 112 * _MIB  # ranges that came early, which wait in memory and do not yet count as done


@dataclass(frozen=True)
class Fault:
    name: str
    inject: Callable[[Stage], str]
    fails_for: float = 0
    """For how many seconds requests may fail. With 0 none may."""
    restarts: int = 0
    """How many of the model's containers it restarts."""
    ends: int = 0
    """How many of the model's pods it ends."""
    first: "Fault | None" = None
    then: "Fault | None" = None
    only_on: str | None = None
    """The engine that it needs."""


def _kill_operator(stage: Stage) -> str:
    (pod,) = stage.operator.pods()
    before = _kill(pod, "operator")
    _change_a_limit(stage)
    return _restarted(stage.operator.home, pod, "operator", before)


def _kill_leader(stage: Stage) -> str:
    """The leading operator goes as if its node had died: it neither hands the Lease over nor comes back."""
    operator = stage.operator
    operator.scale(2)
    try:
        leader = eventually(operator.leader, within=60)
        assert leader
        (standby,) = (_name(pod) for pod in operator.pods() if _name(pod) != _name(leader))
        kill_container(leader, "operator", "SIGSTOP")
        operator.home.kubectl("delete", "pod", _name(leader), "--force", "--grace-period=0")
        began = time.monotonic()
    finally:
        operator.scale(1)  # The pod that is made in the leader's place goes, as the newer one.
    _change_a_limit(stage)
    eventually(operator.leader, lambda pod: pod and _name(pod) == standby, within=60)
    seconds = time.monotonic() - began
    eventually(operator.pods, lambda pods: len(pods) == 1, within=60)
    return f"the standby led after {seconds:.0f} s"


def _kill_follower(stage: Stage) -> str:
    """Rank 0 must restart too. Its own engine does not notice, and would leave the open requests hanging."""
    (follower,) = stage.pods("server-rank")
    leader = _busiest_server(stage)
    killed = _restarted(stage.space, follower, "engine", _kill(follower, "engine"))
    followed = _restarted(stage.space, leader, "engine", container_status(leader, "engine")["restartCount"])
    return f"{killed}, and of rank 0 {followed}"


def _kill_in_busy_pod(container: str, stage: Stage) -> str:
    pod = _busiest_server(stage)
    return _restarted(stage.space, pod, container, _kill(pod, container))


def _kill_router(stage: Stage) -> str:
    stage.space.patch(NAME, routing={"replicas": 2})
    try:
        stage.until_routed()
        pod = _busiest(stage, partial(stage.pods, "router"), "relaying")
        return _restarted(stage.space, pod, "runtime", _kill(pod, "runtime"))
    finally:
        stage.space.patch(NAME, routing=None)


def _kill_fetch(stage: Stage) -> str:
    """The download must go on where it was, and the pods then move to what it fetched."""
    served = stage.hub.flow.bytes_served
    with _new_model_in_mid_download(stage) as pod:
        _kill(pod, "fetch")
        stage.hub.flow.cut()
        ended = eventually(lambda: _state(stage.space, pod, "fetch")["state"].get("terminated", {}), within=60)
    stage.settle()
    fetched, size = stage.hub.flow.bytes_served - served, stage.space.status(NAME)["resolved"]["totalBytes"]
    # What lay in the sockets and in memory at the kill is sent twice.
    if ended["exitCode"] != 137 or not size <= fetched < size + (_HELD_AT + _READ_AHEAD) / 2:
        raise ClusterError(f"the fetch exited with {ended['exitCode']}, and {fetched} bytes were sent for {size}")
    return f"exit code 137 at {_HELD_AT // _MIB} MiB; {fetched // _MIB} MiB sent for {size // _MIB}"


def _restart_api_server(stage: Stage) -> str:
    old, new = node_programs.restart("kube-apiserver")
    eventually(lambda: stage.space.try_kubectl("get", "--raw=/readyz").returncode == 0, within=120)
    _change_a_limit(stage)
    return f"pid {old} -> {new}"


def _delete(plural: str, stage: Stage) -> str:
    return _replaced(stage, plural, stage.objects(plural)[0])


def _delete_pod(stage: Stage) -> str:
    return _replaced(stage, "pods", _busiest_server(stage))


def _delete_deployment(stage: Stage) -> str:
    old = _uids(stage, "pods")
    proof = _delete("deployments", stage)
    eventually(lambda: old & _uids(stage, "pods"), lambda left: not left, within=stage.patience)
    return proof


def _delete_claim(stage: Stage) -> str:
    stage.offer_volume()
    return _delete("persistentvolumeclaims", stage)


def _delete_job(stage: Stage) -> str:
    """A Job exists only during a change. This change is then taken back, which must need nothing of the hub."""
    uri = stage.spec()["model"]["uri"]
    with _new_model_in_mid_download(stage) as pod:
        try:
            (job,) = (each for each in stage.objects("jobs") if _uid(each) == _owner(pod))
            return _replaced(stage, "jobs", job)
        finally:
            stage.space.patch(NAME, model={"uri": uri})
            stage.until_gone("jobs")


def _roll_out(stage: Stage) -> str:
    """Replaces the pods with the default rollout settings: one after the other."""
    before, rollout = _uids(stage, "replicasets"), stage.spec()["rollout"]
    stage.space.patch(NAME, engine={"env": [{"name": "SOAK", "value": str(stage.number())}]}, rollout=None)
    new = eventually(lambda: _uids(stage, "replicasets") - before, within=60)
    stage.settle()
    stage.space.patch(NAME, rollout=rollout)
    return f"new ReplicaSet, uid {min(new)[:8]}"


def _scale(replicas: int, stage: Stage) -> str:
    before = len(stage.space.pods(NAME))
    stage.space.kubectl("scale", "tgs", NAME, f"--replicas={replicas}")
    eventually(lambda: len(stage.space.pods(NAME)), lambda now: now == replicas != before, within=60)
    return f"{before} -> {replicas} pods"


def _change_a_limit(stage: Stage) -> None:
    """Changes the spec, so that the service settles only if the operator works again."""
    stage.space.patch(NAME, limits={"maxQueue": 100 + stage.number()})


def _busiest_server(stage: Stage) -> Json:
    return _busiest(stage, partial(stage.space.pods, NAME), "inFlight")


def _busiest(stage: Stage, pods: Callable[[], list[Json]], count: str) -> Json:
    """Waits until a pod is in the middle of a reply, and returns the one in whose status this count is highest."""

    def in_flight(pod: Json) -> int:
        return int((stage.space.get("pods", f"{_name(pod)}:9090/proxy/status") or {}).get(count, 0))

    def look() -> tuple[int, Json]:
        return max(((in_flight(pod), pod) for pod in pods()), key=lambda pair: pair[0])

    return eventually(look, lambda pair: pair[0], within=60)[1]


@contextlib.contextmanager
def _new_model_in_mid_download(stage: Stage) -> Iterator[Json]:
    """Gives the pod that downloads."""

    def fetching() -> list[Json]:
        done = stage.space.status(NAME).get("download", {}).get("doneBytes", 0)
        return (
            stage.space.select("pods", "textgen.dev/component=fetch") if done > 0.9 * (_HELD_AT - _READ_AHEAD) else []
        )

    stage.hub.flow.hold(after_bytes=_HELD_AT)
    try:
        stage.space.patch(NAME, model={"uri": stage.publish_model()})
        yield eventually(fetching, within=stage.patience)[0]
    finally:
        stage.hub.flow.cut()


def _kill(pod: Json, container: str) -> int:
    """Returns how often the container had restarted before."""
    kill_container(pod, container)
    return int(container_status(pod, container)["restartCount"])


def _restarted(space: Namespace, pod: Json, container: str, before: int) -> str:
    now = eventually(lambda: _state(space, pod, container)["restartCount"], lambda now: now > before, within=120)
    return f"restart count {before} -> {now}"


def _state(space: Namespace, pod: Json, container: str) -> Json:
    if not (now := space.get("pods", _name(pod))):
        raise ClusterError(f"the pod {_name(pod)} is gone")
    return container_status(now, container)


def _replaced(stage: Stage, plural: str, child: Json) -> str:
    before = _uids(stage, plural)
    stage.space.kubectl("delete", plural, _name(child), "--wait=false")
    try:
        new = eventually(lambda: _uids(stage, plural) - before, within=60)
    except ClusterError:
        raise ClusterError(f"nothing took the place of {plural}/{_name(child)}") from None
    return f"uid {_uid(child)[:8]} -> {min(new)[:8]}"


def _uids(stage: Stage, plural: str) -> set[str]:
    return set(map(_uid, stage.objects(plural)))


def _name(each: Json) -> str:
    return str(each["metadata"]["name"])


def _uid(each: Json) -> str:
    return str(each["metadata"]["uid"])


def _owner(each: Json) -> str:
    return str(each["metadata"]["ownerReferences"][0]["uid"])


FAULTS = (
    Fault("kill-operator", _kill_operator),
    Fault("kill-leader", _kill_leader),
    Fault("kill-runtime", partial(_kill_in_busy_pod, "runtime"), fails_for=_REROUTING_SECONDS, restarts=1),
    Fault("kill-engine", partial(_kill_in_busy_pod, "engine"), fails_for=_REROUTING_SECONDS, restarts=1),
    Fault("kill-router", _kill_router, fails_for=_REROUTING_SECONDS),
    Fault(
        "kill-follower",
        _kill_follower,
        fails_for=math.inf,  # There is no other replica.
        restarts=1,  # of rank 0, which alone is counted
        first=Fault("span-nodes", nodes.span_nodes, ends=REPLICAS),
        then=Fault("one-node-again", nodes.return_to_one_node, ends=1),
        only_on="vllm",
    ),
    Fault("drain-node", nodes.drain, ends=REPLICAS),
    Fault("kill-fetch", _kill_fetch, ends=REPLICAS),
    Fault("restart-api-server", _restart_api_server),
    Fault("delete-configmap", partial(_delete, "configmaps")),
    Fault("delete-budget", partial(_delete, "poddisruptionbudgets")),
    Fault("delete-policy", partial(_delete, "networkpolicies")),
    Fault("delete-job", _delete_job),
    Fault("delete-claim", _delete_claim, ends=REPLICAS),
    Fault("delete-pod", _delete_pod, ends=1),
    # The new Service has another address, and DNS holds the old one for a few seconds.
    Fault("delete-service", partial(_delete, "services"), fails_for=_REROUTING_SECONDS),
    Fault("delete-deployment", _delete_deployment, fails_for=math.inf, ends=REPLICAS),
    Fault("roll-out", _roll_out, ends=REPLICAS),
    Fault("scale", partial(_scale, REPLICAS + 1), then=Fault("scale-down", partial(_scale, REPLICAS), ends=1)),
    Fault("bad-change", changes.make_a_bad_change, ends=1),
    Fault("sleep", changes.sleep_and_wake, ends=REPLICAS),
    Fault("promote-canary", changes.promote_a_canary, ends=REPLICAS),
    Fault("drop-canary", changes.drop_a_canary),
    Fault("adapter", changes.add_an_adapter, ends=REPLICAS, then=Fault("change-adapter", changes.change_the_adapter)),
)


def possible_on(engine: str) -> list[str]:
    return [fault.name for fault in FAULTS if fault.only_on in (None, engine)]


def in_order(seed: int, names: Collection[str]) -> list[Fault]:
    """The faults of these names, in the order that the seed gives to all."""
    shuffled = random.Random(seed).sample(FAULTS, len(FAULTS))
    return [each for fault in shuffled if fault.name in names for each in (fault.first, fault, fault.then) if each]
