import time

import httpx
import pytest

from testbed.kube import eventually, kill_container
from testbed.node_network import authority
from tests.support import light
from tests.support.load import no_request_fails

pytestmark = pytest.mark.alone

TAKEOVER_SECONDS = 45  # 16 by the election's timing, and the rest for a busy machine


@pytest.fixture(scope="module")
def pair(operator):
    try:
        yield operator.upgrade("--set=replicaCount=2")
    finally:
        operator.upgrade()


def name(pod):
    return pod["metadata"]["name"]


def successor(pair, old, within=TAKEOVER_SECONDS):
    began = time.monotonic()
    new = eventually(pair.leader, lambda pod: pod and name(pod) != name(old), within=within)
    print(f"another leads after {time.monotonic() - began:.1f} s")
    return new


def metrics(pod):
    return httpx.get(f"http://{authority(pod['status']['podIP'], 9090)}/metrics", trust_env=False, timeout=30).text


def writes(pair, pod):
    log = pair.home.kubectl("logs", name(pod))
    return [
        line for line in log.splitlines() if any(f": {verb} " in line for verb in ("applied", "patched", "deleted"))
    ]


def test_the_leader_is_killed_in_mid_rollout_and_the_rollout_ends(pair, space, serve, hub):
    serve(space, replicas=2)
    old = {name(pod) for pod in space.serving_pods("smol", 2)}
    leader = pair.leader()
    (standby,) = (pod for pod in pair.pods() if name(pod) != name(leader))
    assert (bool(writes(pair, leader)), writes(pair, standby)) == (True, [])
    assert "textgen_service_phase{" not in metrics(standby)

    with no_request_fails(space):
        hub.flow.hold(after_bytes=light.WEIGHT_BYTES // 2)
        serve(space, replicas=2, model={"uri": f"hf://{light.MODELS[1]}"})
        eventually(lambda: {name(pod) for pod in space.pods("smol")} - old)
        # Frozen first, so that it neither hands over nor comes back under its name: as when its node dies.
        kill_container(leader, "operator", "SIGSTOP")
        assert space.status("smol")["history"][-1]["state"] == "Candidate"
        hub.flow.release()
        pair.home.kubectl("delete", "pod", name(leader), "--force", "--grace-period=0")
        successor(pair, leader)
        assert old.isdisjoint(map(name, space.serving_pods("smol", 2)))
    assert [entry["state"] for entry in space.status("smol")["history"]] == ["Previous", "Serving"]


@pytest.mark.matrix
def test_a_leader_that_was_frozen_past_its_lease_writes_nothing_and_can_lead_again(pair, space, serve):
    pair.upgrade("--set=replicaCount=2")  # Waits for both.
    serve(space, replicas=0)
    space.wait_for("smol", "ScaledToZero")
    frozen = pair.leader()
    kill_container(frozen, "operator", "SIGSTOP")
    try:
        before = writes(pair, frozen)
        space.patch("smol", service={"port": 81})  # It hears of this as it wakes.
        second = successor(pair, frozen)
    finally:
        kill_container(frozen, "operator", "SIGCONT")
    eventually(lambda: pair.home.kubectl("logs", name(frozen)), lambda log: "has lost the Lease" in log)
    space.patch("smol", service={"port": 82})
    space.wait_for("smol", "ScaledToZero")
    assert writes(pair, frozen) == before
    assert "textgen_service_phase{" not in metrics(frozen)

    # One that is told to stop hands over, and does not let the Lease run out.
    pair.home.kubectl("delete", "pod", name(second), "--wait=false")
    third = successor(pair, second, within=8)
    eventually(lambda: metrics(third), lambda text: f'namespace="{space.name}",phase="Stopped"' in text)
