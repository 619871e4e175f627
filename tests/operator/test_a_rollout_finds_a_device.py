from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.simulation import GPU, Simulation
from textgen_operator.kube.objects import Kind
from textgen_operator.observe.events import node_is_coming

NVIDIA = {"type": "nvidia"}
SAID = f"0/2 nodes are available: 1 Insufficient cpu, 1 Insufficient {GPU}. preemption: none."
CHANGE = {"engine": {"maxModelLen": 9}}


def stuck_rollout(world, said=SAID, replicas=1, **change):
    """The old pods serve, and the pod of a changed spec has just found no device."""
    world.deploy(accelerator=NVIDIA, replicas=replicas)
    world.pods = [world.ready_pod(f"old-{number}") for number in range(replicas)]
    world.deploy(**{"accelerator": NVIDIA, "replicas": replicas} | CHANGE | change)
    world.pods.append(world.pod("new", unschedulable=said))


def unavailable(world):
    world.reconcile()
    return world.deployment["strategy"]["rollingUpdate"]["maxUnavailable"]


def test_an_old_pod_gives_way_after_the_wait_and_only_for_this_rollout(world):
    stuck_rollout(world)
    world.wait(119)
    steps = world.reconcile()
    assert (steps.again_in, world.state, unavailable(world)) == (1, ("Pending", "MakingRoom"), 0)
    (warning,) = steps.events
    assert (warning["type"], warning["message"][:11]) == ("Warning", "revision 2:")
    assert "the service is down until" in warning["message"]
    world.wait(1)
    assert unavailable(world) == 1

    world.pods[-1] = world.ready_pod("new")
    assert unavailable(world) == 1
    del world.pods[0]
    assert unavailable(world) == 0


@pytest.mark.parametrize(
    "case",
    [
        {"rollout": {"maxUnavailable": 0}},
        {"accelerator": NVIDIA | {"count": 8}},
        {"podTemplate": {"spec": {"nodeSelector": {"pool": "other"}}}},
        {"said": "0/2 nodes are available: 2 node(s) had untolerated taint."},
    ],
    ids=["forbidden", "wants more", "elsewhere", "no matter of devices"],
)
def test_no_pod_gives_way_against_the_user_or_in_vain(world, case):
    stuck_rollout(world, **case)
    for _ in range(2):
        world.wait(3600)
        assert (unavailable(world), world.status.phase) == (0, "Degraded")
    assert world.history == [(1, "Serving"), (2, "Candidate")]


def test_with_one_pod_to_a_node_an_old_pod_gives_up_its_node(world):
    stuck_rollout(world, said="0/1 nodes are available: 1 node(s) didn't match pod anti-affinity rules.")
    world.wait(120)
    assert unavailable(world) == 1


def test_a_freed_device_that_another_workload_takes_is_reported_and_costs_no_second_pod(world):
    stuck_rollout(world, replicas=2)
    world.wait(120)
    assert unavailable(world) == 1
    world.pods[0] = replace(world.pods[0], gone=True, stops_by=world.now + timedelta(seconds=600))
    assert (unavailable(world), world.state) == (1, ("Pending", "MakingRoom"))
    del world.pods[0]
    assert (unavailable(world), world.state) == (1, ("Pending", "MakingRoom"))  # for the scheduler
    for seconds in (15, 3600):
        world.wait(seconds)
        assert (unavailable(world), world.state) == (1, ("Degraded", "WaitingForDevice"))


def test_nobody_is_warned_while_the_scheduler_has_yet_to_see_the_freed_device(world):
    stuck_rollout(world)
    world.wait(120)
    assert unavailable(world) == 1
    del world.pods[0]
    assert (unavailable(world), world.state) == (0, ("Pending", "MakingRoom"))
    assert "WaitingForDevice" not in world.events


@pytest.mark.parametrize("capacity", [{"devices": 2}, {"devices": 9, "quota": 2}], ids=["devices", "quota"])
@pytest.mark.parametrize("replicas", [2, 3], ids=["just enough", "a replica is already missing"])
def test_a_rollout_with_nothing_to_spare_ends_and_takes_one_pod_at_a_time(capacity, replicas):
    cluster = Simulation(**capacity)
    cluster.write(replicas=replicas)
    cluster.run(120)
    cluster.write(replicas=replicas, **CHANGE)
    assert cluster.run(400) == 1
    assert (len(cluster.ready), cluster.history) == (2, [(1, "Previous"), (2, "Serving")])


def test_no_pod_gives_way_while_a_node_is_on_its_way():
    cluster = Simulation()
    cluster.until("Serving")
    cluster.node_is_coming = True
    cluster.write(**CHANGE)
    assert (cluster.run(600), cluster.state) == (1, ("Pending", "WaitingForNode"))
    cluster.devices = 2
    assert (cluster.run(60), cluster.state) == (1, ("Ready", "Serving"))


@pytest.mark.parametrize(
    ("reasons", "minutes", "coming"),
    [
        (["TriggeredScaleUp"], 14, True),
        (["NotTriggerScaleUp", "Nominated", "FailedScheduling"], 1, True),
        (["TriggeredScaleUp"], 16, False),
        (["TriggeredScaleUp", "NotTriggerScaleUp"], 1, False),
        (["FailedScheduling"], 1, False),
    ],
)
def test_an_autoscalers_last_word_holds_for_a_quarter_of_an_hour(world, reasons, minutes, coming):
    times = [(world.now + timedelta(seconds=order)).isoformat() for order in range(len(reasons))]
    events = [{"reason": reason, "lastTimestamp": time} for reason, time in zip(reasons, times, strict=True)]
    assert node_is_coming(events[::-1], world.now + timedelta(minutes=minutes)) is coming


def test_a_pod_that_is_not_ready_gives_way_at_once():
    cluster = Simulation()
    cluster.write(engine={"extraArgs": ["--crashes-on-the-device"]})
    cluster.until("EngineCrashed")
    cluster.write()
    cluster.until("Serving", within=45)


@pytest.mark.parametrize(
    ("storage", "has_budget"), [({}, True), ({"type": "Volume"}, False)], ids=["free", "on one node"]
)
def test_a_second_replica_brings_a_disruption_budget_unless_that_would_block_a_drain(world, storage, has_budget):
    world.deploy(replicas=2, storage=storage)
    budget = world.child(Kind.DISRUPTION_BUDGET)
    assert (budget and budget["spec"]["selector"]) == (world.deployment["selector"] if has_budget else None)
    world.deploy(replicas=1, storage=storage)
    assert world.child(Kind.DISRUPTION_BUDGET) is None
