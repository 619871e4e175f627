from dataclasses import replace

import pytest

from textgen_operator.kube.objects import Kind

GPU = "nvidia.com/gpu"
SAID = f"0/2 nodes are available: 1 Insufficient cpu, 1 Insufficient {GPU}. preemption: none."


def stuck_rollout(world, *, rollout=None, replicas=1, **new):
    """One pod serves, and the pod of a changed spec has just found no device."""
    world.write(accelerator={"type": "nvidia"})
    world.reconcile()
    old = replace(world.ready_pod("old"), requests={GPU: 1, "cpu": 2})
    world.write(accelerator={"type": "nvidia"}, engine={"maxModelLen": 9}, rollout=rollout or {}, replicas=replicas)
    world.reconcile()
    waiting = {"unschedulable": SAID, "waiting_since": world.now, "requests": {GPU: 1, "cpu": 4}} | new
    world.pods = [old, world.pod("new", **waiting)]


def unavailable(world):
    world.reconcile()
    return world.deployment["strategy"]["rollingUpdate"]["maxUnavailable"]


def test_an_old_pod_gives_way_after_the_wait_and_only_for_this_rollout(deployed):
    stuck_rollout(deployed)
    deployed.wait(119)
    assert (deployed.reconcile().again_in, deployed.state) == (1, ("Pending", "MakingRoom"))
    assert unavailable(deployed) == 0
    deployed.wait(1)
    assert unavailable(deployed) == 1

    deployed.pods[1] = deployed.ready_pod("new")
    assert unavailable(deployed) == 1
    del deployed.pods[0]
    assert unavailable(deployed) == 0


@pytest.mark.parametrize(
    "case",
    [
        {"rollout": {"maxUnavailable": 0}},
        {"requests": {GPU: 8}},
        {"placement": "another pool"},
        {"unschedulable": "0/2 nodes are available: 2 node(s) had untolerated taint."},
    ],
    ids=["forbidden", "wants more", "elsewhere", "no matter of devices"],
)
def test_no_pod_gives_way_against_the_user_or_in_vain(deployed, case):
    stuck_rollout(deployed, **case)
    deployed.wait(3600)
    assert (unavailable(deployed), deployed.status.phase) == (0, "Degraded")


def test_a_disruption_budget_comes_and_goes_with_the_second_replica(serving):
    serving.write(replicas=2)
    serving.reconcile()
    assert serving.children[Kind.DISRUPTION_BUDGET]["spec"]["selector"] == serving.deployment["selector"]
    serving.write(replicas=1)
    serving.reconcile()
    assert Kind.DISRUPTION_BUDGET not in serving.children


def test_no_room_is_promised_while_a_replica_is_already_missing(deployed):
    stuck_rollout(deployed, replicas=2)
    deployed.wait(3600)
    assert (unavailable(deployed), deployed.state) == (0, ("Degraded", "WaitingForDevice"))


def test_a_freed_device_that_another_workload_takes_is_reported(deployed):
    stuck_rollout(deployed, replicas=2)
    deployed.pods.append(other := replace(deployed.pods[0], name="other"))
    deployed.wait(120)
    assert unavailable(deployed) == 1
    deployed.pods[-1] = replace(other, gone=True)
    assert (unavailable(deployed), deployed.state) == (1, ("Pending", "MakingRoom"))
    del deployed.pods[-1]
    assert (deployed.reconcile().again_in, deployed.state) == (15, ("Pending", "MakingRoom"))  # for the scheduler
    assert not deployed.reconcile().apply
    deployed.wait(15)
    assert (unavailable(deployed), deployed.state) == (1, ("Degraded", "WaitingForDevice"))


def test_nobody_is_warned_while_the_scheduler_has_yet_to_see_the_freed_device(deployed):
    stuck_rollout(deployed)
    deployed.wait(120)
    assert unavailable(deployed) == 1
    del deployed.pods[0]
    assert (unavailable(deployed), deployed.state) == (0, ("Pending", "MakingRoom"))
    assert "WaitingForDevice" not in deployed.events
