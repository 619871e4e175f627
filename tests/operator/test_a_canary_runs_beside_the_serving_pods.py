"""`rollout.canary` on the simulated cluster."""

import json
from dataclasses import replace

import pytest

from tests.operator.changes import prompt
from tests.support.adapter_simulation import DOES_NOT_LOAD, AdapterSimulation
from tests.support.simulation import CRASHES, FAILS_PROBES, MISSING_IMAGE, MISSING_MODEL, Simulation
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind
from textgen_operator.observe.pods import Container, Exit

KEYS = {"apiKeysSecretRef": {"name": "keys"}}
ENGINE = {"engine": {"maxModelLen": 9}}
STANDING = [(1, "Serving"), (2, "Candidate")]


def canary(weight=20, replicas=1, **rollout):
    return {"rollout": {"canary": {"weight": weight, "replicas": replicas}, **rollout}}


def further(*values, **options):
    return pytest.param(*values, marks=pytest.mark.matrix, **options)


COMMIT = {"model": {"uri": "hf://org/model", "revision": "v2"}}
each_change = pytest.mark.parametrize(
    "change",
    [pytest.param(ENGINE, id="pods"), further(COMMIT, id="commit"), pytest.param(prompt("new"), id="settings")],
)


def serving(devices=4, quota=None, **sections):
    world = Simulation(devices=devices, quota=quota)
    world.write(**sections)
    world.until("Serving")
    return world


def with_canary(change=ENGINE, devices=4, quota=None, weight=20, **sections):
    world = serving(devices, quota, **sections)
    world.write(**sections | change | canary(weight, **sections.get("rollout", {})))
    world.until("Canary")
    return world


def named(pods):
    return sorted(pod.name for pod in pods)


def weight(world):
    """As the routers have it, which status must agree with."""
    told = world.traffic.config.canary
    assert (told and told.weight) == (world.status.canary and world.status.canary.weight)
    return told.weight if told else 0


def headers(world, pods):
    """The revisions that routers name for these pods."""
    config = world.traffic.config
    sides = {names.SERVER: config.stable, names.CANARY: config.canary}
    return [config.revisions.get(pod.ip) or sides[pod.component].revision for pod in pods]


def prompts(world, pods):
    settings = (json.loads(world.settings_of[pod.name]) for pod in pods)
    return {each.get("generation", {}).get("defaults", {}).get("systemPrompt") for each in settings}


def until_no_canary(world):
    """Returns the canary's weight at each step, and the fewest pods that took traffic."""
    weights, answering = [], []
    for _ in range(120):
        world.tick()
        answering.append(len(world.ready) + sum(pod.ready for pod in world.canaries if weight(world)))
        if not world.status.canary:
            return weights, min(answering)
        assert world.condition("Available").status == "True"
        weights.append(weight(world))
    raise AssertionError(f"the canary stays: {world.status.message}")


@each_change
def test_a_change_stays_a_canary_and_the_serving_pods_are_untouched(change):
    world = serving(replicas=2)
    pods, template, settings = named(world.servers), world.deployment["template"], dict(world.settings_of)
    world.write(replicas=2, **change | canary())
    world.until("Canary")
    world.run(30)
    world.wait(86400)
    assert world.tick().idle
    assert (named(world.ready), world.deployment["template"]) == (pods, template)
    assert settings.items() <= world.settings_of.items()
    assert world.status.canary.model_dump() == {"revision": 2, "weight": 20, "ready": "1/1"}
    assert (world.history, world.status.ready) == (STANDING, "2/2")
    assert (world.status.phase, world.holding) == ("Ready", {"Ready", "Available", "WeightsReady"})
    assert "gets 20% of the conversations: remove rollout.canary to promote it" in world.status.message
    labels = [pod.labels[names.REVISION_LABEL] for pod in (*world.servers, *world.canaries)]
    assert (labels, headers(world, world.servers + world.canaries)) == (["1", "1", "2"], [1, 1, 2])
    assert (world.traffic.entrance, weight(world)) == (names.ROUTER, 20)
    assert world.traffic.config.canary.hosts == ["smol-textgen-canary.team.svc"]
    assert world.all(Kind.SERVICE)["smol-textgen-canary"]["spec"]["selector"][names.COMPONENT_LABEL] == names.CANARY


def test_a_first_revision_is_no_canary_and_the_field_then_waits_for_a_change():
    world = serving(**canary())
    world.run(20)
    assert (world.status.canary, world.canary_deployment, world.history) == (None, None, [(1, "Serving")])
    world.write(**prompt("new") | canary())
    world.until("Canary")
    assert (prompts(world, world.servers), prompts(world, world.canaries)) == ({None}, {"new"})


def test_the_routers_are_told_the_name_that_each_side_answers_to():
    config = with_canary({"model": {"uri": "hf://org/model", "servedName": "new"}}).traffic.config
    assert (config.served_name, config.canary.served_name) == ("smol", "new")


def test_a_starting_canary_gets_no_traffic_and_tools_wait_for_it():
    world = serving()
    world.write(**ENGINE | canary())
    world.until("LoadingModel")
    assert (weight(world), world.holding & {"Ready", "Reconciling"}) == (0, {"Reconciling"})
    assert world.status.message.startswith("the canary, revision 2, gets no traffic: ")


def test_weight_and_replicas_change_with_no_restart():
    world = with_canary(weight=0)
    pods = set(named(world.servers + world.canaries))
    assert "gets no traffic" in world.status.message
    for wanted, replicas in ((100, 1), (50, 2), (0, 1)):
        world.write(**ENGINE | canary(wanted, replicas))
        assert wanted == 0 or f"{wanted}%" in world.tick().events[-1]["message"]
        world.until("Canary")
        world.run(10)
        assert (weight(world), len(world.canaries), world.history) == (wanted, replicas, STANDING)
        assert pods <= set(named(world.servers + world.canaries))
        assert ("smol-textgen-canary" in world.all(Kind.DISRUPTION_BUDGET)) == (replicas > 1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        further({"engine": {"image": MISSING_IMAGE}}, "ImagePullFailed"),
        ({"engine": {"extraArgs": [CRASHES]}}, "EngineCrashed"),
        (prompt(FAILS_PROBES), "ProbeFailed"),
    ],
)
def test_a_canary_that_fails_gets_no_traffic_and_status_says_why(change, reason):
    world = serving()
    pods = named(world.ready)
    world.write(**change | canary(100))
    world.until(reason)
    world.run(200)
    assert (world.state, weight(world), named(world.ready)) == (("Degraded", reason), 0, pods)
    assert world.history == [(1, "Serving"), (2, "Failed")]
    assert {"Stalled", "Available"} <= world.holding
    assert "gets no traffic" in world.status.message


def test_a_canary_that_keeps_breaking_down_is_given_up():
    world = with_canary()
    for _ in range(3):
        world.until("Canary")
        (pod,) = world.canaries
        world.crash(pod)
        dead = replace(pod, ready=False, containers=pod.containers | {"engine": Container(exit=Exit(code=1))})
        world.pods = [dead if each.name == pod.name else each for each in world.pods]
        world.tick()
        assert (world.state, weight(world)) == (("Degraded", "EngineCrashed"), 0)
    world.until("CanaryFailed")
    world.write(**ENGINE)
    world.run(60)
    assert (world.canaries, world.history) == ([], [(1, "Serving"), (2, "Failed")])
    assert "broke down 3 times" in world.status.message

    world.write({names.RESTART: "again"}, **ENGINE | canary())
    world.until("Canary")


@each_change
def test_promotion_takes_no_conversation_from_the_canary_until_the_old_revision_is_gone(change):
    world = with_canary(change, replicas=2)
    world.write(replicas=2, **change)
    world.tick()
    assert "is being promoted" in world.status.message
    assert "Ready" not in world.holding
    first = weight(world)
    weights, fewest = until_no_canary(world)
    assert ({first, *weights}, fewest) == ({20}, 2)
    assert world.history == [(1, "Previous"), (2, "Serving")]
    world.run(20)
    assert (world.state, world.canaries, world.canary_deployment) == (("Ready", "Serving"), [], None)
    assert not any(name.startswith("canary") for name in world.files)
    assert not any(names.REVISION_LABEL in pod.labels for pod in world.servers)
    assert (list(world.all(Kind.SERVICE)), world.traffic.entrance) == (["smol"], names.SERVER)


def test_the_header_names_each_pods_own_revision_throughout_a_promotion():
    world = with_canary(replicas=2)
    old, seen = named(world.servers), set()
    world.write(replicas=2, **ENGINE)
    while world.status.canary:
        pods = world.ready
        world.tick()
        seen.add(frozenset(named_by_routers := headers(world, pods)))
        assert named_by_routers == [1 if pod.name in old else 2 for pod in pods]
    assert {1, 2} in seen


def test_status_claims_no_share_until_the_routers_give_it():
    world = serving()
    world.traffic.routers_start = False
    world.write(**ENGINE | canary())
    world.run(60)
    assert (world.status.canary.ready, weight(world), world.condition().reason) == ("1/1", 0, "StartingRouters")
    world.traffic.routers_start, world.traffic.finds_canary = True, False
    world.run(40)
    assert (world.condition().reason, "Ready" in world.holding) == ("Reloading", False)
    world.traffic.finds_canary = True
    world.until("Canary")
    assert weight(world) == 20


@pytest.mark.parametrize("rollout", [{}, {"maxUnavailable": 0}], ids=["default", "none-unavailable"])
@pytest.mark.parametrize(("replicas", "scarce"), [(1, "devices"), further(2, "devices"), further(1, "quota")])
def test_with_no_device_to_spare_the_canary_covers_for_the_pods_that_give_way(replicas, scarce, rollout):
    sections = {"replicas": replicas, "rollout": {"surgeWaitSeconds": 10} | rollout}
    world = with_canary(**{scarce: replicas + 1}, **sections)
    world.write(**sections | ENGINE)
    weights, fewest = until_no_canary(world)
    assert (fewest, weights[-1], weights) == (replicas, 100 // replicas, sorted(weights))
    assert (world.state, len(world.ready), "Outage" in world.events) == (("Ready", "Serving"), replicas, False)


def test_a_promoted_canary_gives_up_its_devices_if_no_old_pod_has_enough():
    larger = {"accelerator": {"type": "nvidia", "count": 2}}
    world = with_canary(larger, devices=3)
    world.write(**larger)
    assert until_no_canary(world)[1] == 1
    world.until("Serving")
    assert world.history == [(1, "Previous"), (2, "Serving")]


@each_change
@pytest.mark.parametrize("field", [{}, canary()], ids=["without-the-field", "with-the-field"])
def test_reverting_the_spec_drops_the_canary(change, field):
    world = with_canary(change)
    pods = named(world.ready)
    world.write(**field)
    assert until_no_canary(world) == ([], 1)
    world.run(20)
    assert (named(world.ready), world.canaries, world.state) == (pods, [], ("Ready", "Serving"))
    assert (world.history, prompts(world, world.servers)) == ([(1, "Serving"), (2, "Previous")], {None})


def test_a_canary_that_is_all_that_answers_outlasts_a_revert():
    world = with_canary(devices=2)
    world.write(**ENGINE)
    while world.ready:
        world.tick()
    world.write()
    assert until_no_canary(world)[1] == 1
    assert (world.state, world.history[0]) == (("Ready", "Serving"), (1, "Serving"))


@pytest.mark.parametrize(("scarce", "reason"), [("devices", "WaitingForDevice"), further("quota", "PodRejected")])
def test_no_pod_gives_way_for_a_canary_and_it_does_not_take_an_evicted_pods_device(scarce, reason):
    world = serving(**{scarce: 1})
    world.write(**ENGINE | canary(maxUnavailable=1, surgeWaitSeconds=0))
    assert world.run(200) == 1
    assert (world.state, weight(world)) == (("Degraded", reason), 0)
    assert "maxUnavailable" not in world.status.message

    world.evict(world.servers[0])
    world.run(90)
    assert (len(world.ready), world.state, world.history) == (1, ("Degraded", reason), STANDING)
    world.devices, world.quota = 2, None
    world.until("Canary")


def test_limits_and_keys_reach_the_canary_which_takes_no_traffic_without_them():
    world = with_canary()
    (pod,) = world.canaries
    world.write(limits={"maxQueue": 3}, **ENGINE | canary())
    world.tick()
    assert (json.loads(world.settings_of[pod.name])["limits"], weight(world)) == ({"maxQueue": 3}, 20)

    world.write(auth=KEYS, **ENGINE | canary())
    world.tick()
    assert (weight(world), {each.variant.keys for each in world.canaries}) == (0, {"keys"})
    world.until("Canary")
    assert ({each.variant.keys for each in world.servers}, world.history) == ({"keys"}, STANDING)


def test_a_canary_that_cannot_be_given_the_keys_is_closed():
    world = with_canary()
    world.refuses = lambda manifest: manifest["metadata"]["name"] == "smol-textgen-canary" and "denied"
    world.write(auth=KEYS, **ENGINE | canary())
    world.run(15)
    assert ([pod.runtime.closed for pod in world.canaries], weight(world)) == ([True], 0)


def test_further_settings_reach_a_canary_with_no_restart_unless_they_fail():
    world = with_canary(prompt("first"))
    pods = named(world.canaries)
    world.write(**prompt("second") | canary())
    world.tick()
    assert (world.state, weight(world)) == (("Ready", "Reloading"), 20)
    assert world.canaries[0].labels[names.REVISION_LABEL] == "2"
    world.until("Canary")
    assert (named(world.canaries), prompts(world, world.canaries)) == (pods, {"second"})
    assert (world.canaries[0].labels[names.REVISION_LABEL], prompts(world, world.servers)) == ("3", {None})

    world.write(**prompt(FAILS_PROBES) | canary())
    world.until("ConfigRejected")
    assert (weight(world), world.history[-1]) == (0, (4, "Failed"))


def test_a_further_change_of_pods_replaces_the_canary_on_its_own_device():
    world = with_canary(devices=2)
    pods, (first,) = named(world.ready), named(world.canaries)
    world.write(engine={"maxModelLen": 10}, **canary())
    world.tick()
    assert weight(world) == 0
    world.until("Canary")
    assert (named(world.ready), first in named(world.canaries), world.status.canary.revision) == (pods, False, 3)
    assert "WaitingForDevice" not in world.events


@pytest.mark.parametrize("mistake", [{"model": {"uri": MISSING_MODEL}}, {"engine": {"extraArgs": ["--port=1"]}}])
def test_a_mistake_in_the_spec_leaves_the_canary_as_it_is(mistake):
    world = with_canary()
    pods = named(world.canaries)
    world.write(**mistake | canary(30))
    world.run(30)
    assert (world.status.phase, weight(world), world.history) == ("Degraded", 30, STANDING)
    world.write(**ENGINE | canary())
    world.until("Canary")
    assert (named(world.canaries), world.history) == (pods, STANDING)


def test_the_field_takes_back_a_rollout_that_is_under_way():
    world = serving(replicas=3, devices=6)
    old = world.deployment["template"]
    world.write(replicas=3, **ENGINE)
    world.until("RollingOut")
    world.write(replicas=3, **ENGINE | canary())
    world.until("Canary")
    assert ([world.template_of(pod) for pod in world.ready], world.history) == ([old] * 3, STANDING)


def test_a_canary_stops_and_starts_with_the_service():
    world = with_canary()
    world.write(replicas=0, **ENGINE | canary())
    world.run(15)
    assert (world.state, world.canaries, world.history) == (("Stopped", "ScaledToZero"), [], STANDING)
    world.write(**ENGINE | canary())
    world.until("Canary")


@pytest.mark.parametrize("change", [ENGINE, prompt("new")], ids=["pods", "settings"])
def test_a_canary_sleeps_and_wakes_with_the_service_and_does_not_answer_for_all(change):
    world = with_canary(change, autoscaling={"zeroAfterSeconds": 60})
    world.until("Idle")
    world.run(15)
    assert (world.servers, world.canaries, world.history, world.tick().idle) == ([], [], STANDING, True)

    world.traffic.load = 1
    while not any(pod.ready for pod in world.canaries):
        world.tick()
        assert "Ready" in world.holding
    world.crash(world.servers[0])  # So it takes longer to start.
    world.tick()
    assert (world.condition().reason, weight(world)) == ("Waking", 0)
    world.until("Canary")
    assert weight(world) == 20


def test_load_adds_serving_replicas_and_leaves_the_canary_as_it_is():
    world = with_canary(autoscaling={"maxReplicas": 3, "targetConcurrency": 2})
    pods, world.traffic.load = named(world.canaries), 6
    world.run(60)
    assert (len(world.ready), named(world.canaries), world.state) == (3, pods, ("Ready", "Canary"))
    assert headers(world, world.ready) == [1, 1, 1]


def test_an_adapters_new_weights_are_a_canary_and_status_follows_them():
    def sql(revision):
        return {"adapters": [{"name": "sql", "uri": "hf://org/sql", "revision": revision}]}

    world = AdapterSimulation()
    world.write(**sql("v1"))
    world.until("Serving")
    world.write(**sql("v2") | canary())
    world.until("Canary")
    world.run(10)
    configs = [world.live_of(pod) for pod in world.servers + world.canaries]
    assert [[pin.commit for pin in (*live.adapters, *live.fallback_adapters)] for live in configs] == [["v1"], ["v2"]]
    assert [(each.state, each.commit) for each in world.status.adapters] == [("Ready", "v2")]

    world.write(**sql(DOES_NOT_LOAD) | canary())
    world.until("AdapterFailed")


@pytest.mark.parametrize("killed_after", [1, further(2), further(3)])
def test_an_operator_that_is_killed_again_and_again_gets_there(killed_after):
    world = serving()
    for sections, reason, canaries in (
        (prompt("first") | canary(), "Canary", 1),
        (ENGINE | canary(), "Canary", 1),
        (ENGINE, "Serving", 0),
    ):
        world.write(**sections)
        for _ in range(24):
            world.tick(killed_after)
            assert prompts(world, world.ready) == {None}
        assert (world.condition().reason, len(world.canaries)) == (reason, canaries)
