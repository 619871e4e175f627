from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.simulation import CRASHES, FAILS_PROBES, MISSING_IMAGE, MISSING_MODEL, Simulation
from textgen_operator.kube.objects import Kind
from textgen_runtime.config.defaults import Defaults

SLEEPS = {"autoscaling": {"zeroAfterSeconds": 30}}


def sleeping(**sections):
    world = Simulation()
    world.write(**SLEEPS | sections)
    world.until("Idle")
    world.run(15)
    return world


@pytest.fixture
def world():
    return sleeping()


def test_it_sleeps_with_no_pod_and_no_write_and_a_request_wakes_it(world):
    assert (world.state, world.status.ready, world.servers) == (("Idle", "Idle"), "0/0", [])
    assert {"Ready", "Available"} <= world.holding
    assert all(world.tick().idle for _ in range(10))

    world.traffic.load = 1
    world.run(10)
    assert (world.condition().reason, len(world.servers)) == ("Waking", 1)
    assert {"Ready", "Available"} <= world.holding
    assert "Reconciling" not in world.holding
    world.until("Serving")
    assert world.run(60) == 1

    world.traffic.load = 0
    assert world.run(25) == 1
    world.until("Idle", within=15)
    assert "Outage" not in world.events


@pytest.mark.parametrize(
    ("storage", "cost"),
    [
        ("Ephemeral", "; each wake downloads the model's 1.0Gi again: storage.type Volume or NodeCache would keep it"),
        ("Volume", ""),
    ],
)
def test_status_says_what_a_wake_costs(storage, cost):
    world = sleeping(storage={"type": storage})
    assert world.status.message == f"asleep until a request comes{cost}"
    assert len(world.claims) == (storage == "Volume")


def test_a_caller_who_gave_up_finds_the_pod_still_there(world):
    world.cordoned = world.node_is_coming = True
    world.traffic.load = 1
    world.run(10)
    world.traffic.load = 0
    world.run(120)
    assert (world.condition().reason, world.traffic.config.unavailable) == ("Waking", None)
    world.cordoned = False
    world.until("Serving")
    assert world.run(20) == 1


def test_a_wake_that_gets_no_device_is_waited_for_and_then_explained(world):
    world.devices, world.traffic.load = 0, 1
    world.run(55)
    assert (world.condition().reason, world.traffic.config.unavailable) == ("Waking", None)
    world.run(20)
    assert world.traffic.config.unavailable.startswith("WaitingForDevice: waiting for a free nvidia.com/gpu")
    assert (world.state, world.condition("Available").reason) == (("Failed", "WaitingForDevice"), "Outage")

    world.devices = 1
    world.until("Serving")
    assert (world.traffic.config.unavailable, world.traffic.config.sleeps) == (None, True)


def test_a_wake_that_fails_is_explained_at_once(world):
    world.token_works, world.traffic.load = False, 1
    world.run(20)
    assert world.traffic.config.unavailable == "BadCredentials: the token has expired"


def test_pods_that_fail_give_their_device_back_once_no_one_asks_and_status_keeps_the_cause(world):
    world.token_works, world.traffic.load = False, 1
    world.run(120)
    assert (world.state, len(world.servers)) == (("Failed", "BadCredentials"), 1)

    world.traffic.load = 0
    world.run(60)
    assert (world.state, world.servers) == (("Degraded", "AsleepAfterFailure"), [])
    assert world.status.message.endswith("BadCredentials: the token has expired")
    assert world.traffic.config.unavailable is None
    assert all(world.tick().idle for _ in range(10))

    world.token_works, world.traffic.load = True, 1
    world.until("Serving")
    world.traffic.load = 0
    world.until("Idle")


def test_requests_are_held_for_as_long_as_the_last_pod_drains_on_the_only_device():
    world = Simulation()
    world.write(**SLEEPS)
    world.until("Idle")
    ends = world.now + timedelta(seconds=150)
    world.pods = [replace(pod, stops_by=ends) if pod.variant else pod for pod in world.pods]
    world.traffic.load = 1
    for _ in range(40):
        world.tick()
        assert world.traffic.config.unavailable is None
    assert world.state == ("Ready", "Serving")


@pytest.mark.parametrize("change", [{"engine": {"extraArgs": ["new"]}}, {"generation": {"defaults": {"seed": 1}}}])
def test_a_new_revision_is_tried_with_no_request_and_then_it_sleeps_again(world, change):
    world.write(**SLEEPS | change)
    world.until("Serving")
    world.until("Idle")
    assert world.history == [(1, "Previous"), (2, "Serving")]


@pytest.mark.parametrize(
    "change",
    [
        {"engine": {"extraArgs": [CRASHES]}},
        {"engine": {"image": MISSING_IMAGE}},
        {"model": {"uri": MISSING_MODEL}},
        {"model": {"uri": "not a uri"}},
        {"generation": {"defaults": {"systemPrompt": FAILS_PROBES}}},
    ],
    ids=str,
)
def test_after_a_bad_change_it_sleeps_and_wakes_as_the_last_good_revision(world, change):
    world.write(**SLEEPS | change)
    world.run(120)
    assert (world.status.phase, world.servers, world.traffic.config.unavailable) == ("Degraded", [], None)
    world.traffic.load = 1
    world.run(30)
    assert (len(world.ready), world.history[0]) == (1, (1, "Serving"))
    assert "Outage" not in world.events


def test_a_change_that_fails_on_a_spare_device_does_not_keep_it_awake():
    world = Simulation(devices=2)
    world.write(**SLEEPS)
    world.until("Serving")
    world.traffic.load = 1
    world.write(**SLEEPS, engine={"extraArgs": [CRASHES]})
    assert world.run(60) == 1
    assert (world.state, len(world.servers)) == (("Degraded", "EngineCrashed"), 2)

    world.traffic.load = 0
    world.run(60)
    assert (world.state, world.servers) == (("Degraded", "RolledBack"), [])
    world.traffic.load = 1
    world.run(30)
    assert (len(world.ready), len(world.servers), world.history[0]) == (1, 1, (1, "Serving"))


@pytest.mark.parametrize(
    ("cluster", "argument", "state"),
    [({}, "new", ("Idle", "Idle")), ({"devices": 2, "quota": 1}, CRASHES, ("Degraded", "RolledBack"))],
)
def test_a_change_that_waits_for_the_only_device_is_tried_once_the_service_is_idle(cluster, argument, state):
    world, careful = Simulation(**cluster), SLEEPS | {"rollout": {"maxUnavailable": 0}}
    world.write(**careful)
    world.until("Serving")
    world.traffic.load = 1
    world.write(**careful, engine={"extraArgs": [argument]})
    assert world.run(200) == 1
    assert world.history[0] == (1, "Serving")

    world.traffic.load = 0
    world.run(150)
    assert (world.state, world.servers) == (state, [])
    assert world.history[-1] == (2, "Serving" if argument == "new" else "Failed")
    assert "Outage" not in world.events


@pytest.mark.parametrize(
    "change", [{"replicas": 2}, {"limits": {"maxQueue": 1}}, {"auth": {"apiKeysSecretRef": {"name": "keys"}}}], ids=str
)
def test_a_change_that_is_no_revision_wakes_nothing(world, change):
    world.write(**SLEEPS | change)
    for _ in range(12):
        world.tick()
        assert world.deployment["replicas"] == 0
    assert ("--api-keys" in str(world.traffic.deployment)) == ("auth" in change)


def test_a_new_operator_leaves_it_asleep_and_hears_a_request_that_was_held_meanwhile(world):
    world.defaults = Defaults(runtime_image="textgen:next")
    world.traffic.forget()
    world.run(60)
    assert (world.state, world.servers) == (("Idle", "Idle"), [])

    world.traffic.load = 1
    world.traffic.step()
    world.traffic.forget()
    world.tick()
    assert world.deployment["replicas"] == 1


def test_without_zero_after_seconds_it_wakes_and_the_routers_stay_until_a_pod_answers(world):
    world.write()
    while not world.ready:
        assert world.traffic.entrance == "router"
        world.tick()
    world.run(25)
    assert (world.state, world.traffic.entrance, world.traffic.routers) == (("Ready", "Serving"), "server", [])


def test_a_stopped_service_is_not_woken(world):
    world.write(replicas=0, **SLEEPS)
    world.traffic.load = 1
    world.run(20)
    assert (world.state, world.servers) == (("Stopped", "ScaledToZero"), [])
    assert "replicas is 0" in world.traffic.config.unavailable


def test_it_does_not_sleep_or_stay_asleep_where_no_request_could_wake_it(world):
    world.traffic.unheard = {pod.name for pod in world.traffic.routers}
    world.until("LoadUnknown")
    assert world.run(120) == 1


def test_it_does_not_sleep_if_that_cannot_be_noted():
    world = Simulation()
    world.write(**SLEEPS)
    world.until("Serving")
    world.refuses = lambda manifest: "no" if Kind.of(manifest) is Kind.CONFIG_MAP else None
    assert world.run(90) == 1
