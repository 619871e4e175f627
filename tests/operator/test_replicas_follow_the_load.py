from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.simulation import Simulation
from textgen_crds.scaling import Autoscaling
from textgen_crds.serving import Limits
from textgen_operator.kube import names
from textgen_operator.observe.demand import Meter
from textgen_operator.observe.pods import Pod
from textgen_runtime.protocol.pod import RuntimeStatus, State

SCALES = {"maxReplicas": 4, "targetConcurrency": 10, "scaleDownSeconds": 60}
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def scaling(devices=4, load=0, **sections):
    world = Simulation(devices=devices)
    world.write(**{"autoscaling": SCALES} | sections)
    world.until("Serving")
    world.traffic.load = load
    world.run(30 if load else 0)
    return world


def counts(world, seconds):
    """Returns the Deployment's replicas, every five seconds."""
    return [(world.tick(), world.deployment["replicas"])[1] for _ in range(seconds // 5)]


def test_a_step_adds_replicas_at_once_and_they_go_only_after_a_lasting_calm():
    world = scaling()
    world.traffic.load = 30
    assert counts(world, 60) == [1] + [3] * 11
    assert (world.status.ready, world.traffic.routers, world.traffic.deployment) == ("3/3", [], None)
    assert world.tick().idle

    world.traffic.load = 2
    assert counts(world, 80) == [3] * 13 + [1] * 3
    assert world.events.count("Autoscaled") == 2
    assert "replicas" not in world.document["spec"]


def test_bursts_closer_than_scale_down_seconds_start_no_pod_twice():
    world = scaling(load=30)
    pods = {pod.name for pod in world.ready}
    for load in (0, 30) * 3:
        world.traffic.load = load
        world.run(10 if load else 45)
    assert {pod.name for pod in world.servers} == pods


def test_a_replica_on_its_way_is_not_stopped_though_the_load_has_gone():
    world = scaling()
    world.cordoned = world.node_is_coming = True
    world.traffic.load = 20
    world.run(15)
    world.traffic.load = 0
    assert set(counts(world, 120)) == {2}


def test_replicas_that_get_no_device_are_reported_and_given_up_with_the_load():
    world = scaling(devices=2, load=100)
    assert (world.state, world.status.ready) == (("Degraded", "WaitingForDevice"), "2/4")
    assert "Ready" in world.holding
    world.traffic.load = 0
    world.until("Serving")
    assert world.status.ready == "1/1"


def test_a_restarted_operator_keeps_the_count_until_it_has_seen_the_calm_itself():
    world = scaling(load=30)
    world.traffic.load = 0
    world.run(50)
    world.traffic.forget()
    assert counts(world, 70) == [3] * 12 + [1] * 2


@pytest.mark.parametrize(
    ("change", "replicas"),
    [
        ({"replicas": 6}, 6),
        ({"replicas": 0}, 0),
        ({"autoscaling": SCALES | {"maxReplicas": 2}}, 2),
        ({"autoscaling": SCALES | {"scaleDownSeconds": 0}}, 3),
        ({"model": {"uri": "not a uri"}}, 3),
    ],
)
def test_the_specs_bounds_hold_at_once(change, replicas):
    world = scaling(load=30)
    world.write(**{"autoscaling": SCALES} | change)
    assert counts(world, 10) == [replicas] * 2


def test_autoscaling_that_is_added_starts_from_what_runs():
    world = Simulation(devices=4)
    world.write(replicas=3)
    world.until("Serving")
    world.write(autoscaling=SCALES)
    assert set(counts(world, 55)) == {3}


def test_no_replica_goes_while_a_pods_load_cannot_be_read():
    world = scaling(load=30)
    world.traffic.load, world.traffic.unheard = 0, {world.ready[0].name}
    assert set(counts(world, 120)) == {3}
    assert world.state == ("Degraded", "LoadUnknown")


@pytest.mark.parametrize(("chosen", "marked"), [({}, ["idle"]), ({DELETION_COST: "-5"}, [])])
def test_the_least_busy_replica_goes_unless_the_user_has_chosen_one(world, chosen, marked):
    world.deploy(replicas=3)
    busy = replace(world.ready_pod("busy", in_flight=9), annotations=chosen)
    world.pods = [busy, world.ready_pod("idle", in_flight=1), world.ready_pod("queued", in_flight=1, queued=1)]
    world.reconcile()
    world.write(replicas=2)
    writes = world.reconcile().writes
    before_the_deployment = writes[: [write.ref.kind.header["kind"] for write in writes].index("Deployment")]
    assert [write.ref.name for write in before_the_deployment if DELETION_COST in str(write.manifest)] == marked


def wanted_each_second(loads, limits=None, state=State.READY, **settings):
    meter = Meter(Autoscaling(max_replicas=100, **settings), limits or Limits())
    start, labels = datetime(2026, 1, 1, tzinfo=UTC), {names.COMPONENT_LABEL: names.SERVER}
    pods = (Pod(name="pod", labels=labels, answer=RuntimeStatus(state=state, in_flight=load)) for load in loads)
    return [meter.measure(start + timedelta(seconds=at), [pod]).tolerable for at, pod in enumerate(pods)]


def test_a_load_counts_from_its_third_second():
    assert wanted_each_second([0] * 5 + [99] * 2 + [0] * 5 + [99] * 3, target_concurrency=10) == [1] * 14 + [9]


def test_a_load_just_above_the_target_adds_nothing():
    assert wanted_each_second([11], target_concurrency=10) == [1]


def test_a_warmup_is_no_load():
    assert wanted_each_second([50], state=State.WARMING, target_concurrency=1) == [1]


def test_a_full_replica_asks_for_another_whatever_the_target():
    assert wanted_each_second([8], Limits(max_concurrency=8, max_queue=0), target_concurrency=8) == [2]
