"""A model over several nodes: each group is placed, replaced, counted and explained as one replica."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from tests.support.group_simulation import GroupSimulation, spanning
from tests.support.manifests import manifest
from tests.support.simulation import CRASHES, GPU, MISSING_IMAGE
from tests.support.world import RUNNING
from textgen_crds.manifest import parse
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind
from textgen_operator.observe.nodes import Nodes
from textgen_operator.observe.pods import Container, Exit, Supply
from textgen_operator.render import render
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.group import EXIT_WITH_GROUP, GroupStatus, Loss
from textgen_runtime.protocol.pod import RuntimeStatus, State

PAIR = spanning(2)
CHANGED = {"engine": {"maxModelLen": 512}}


def serving(devices, quota=None, **sections):
    world = GroupSimulation(devices, quota)
    world.write(**PAIR | sections)
    world.until("Serving")
    world.run(10)
    return world


def test_a_group_counts_once_and_only_its_leader_gets_traffic():
    world = serving(4, replicas=2)

    assert (world.status.replicas, world.status.ready_replicas, world.status.ready) == (2, 2, "2/2")
    selector = world.child(Kind.SERVICE)["spec"]["selector"]
    selected = [pod for pod in world.pods if selector.items() <= pod.labels.items()]
    assert sorted(pod.name for pod in selected) == sorted(f"{group}-0" for group in world.groups)
    assert (world.deployment["replicas"], world.deployment["paused"]) == (0, True)
    assert world.child(Kind.DISRUPTION_BUDGET)["spec"]["minAvailable"] == 3


def test_a_new_operator_writes_nothing():
    world = serving(2)
    world.defaults = Defaults(runtime_image="textgen:next")
    assert world.tick().idle


@pytest.mark.parametrize(("before", "after"), [(2, 2), (1, 2), (2, 1), (2, 3)])
def test_a_change_with_spare_devices_leaves_no_replica_missing(before, after):
    world = serving(9, replicas=2, **spanning(before))
    old = {pod.name for pod in world.servers}
    world.write(replicas=2, **spanning(after), **CHANGED)

    for _ in range(40):
        world.tick()
        assert len(world.ready) >= 2
        assert len(world.servers) <= 3
    assert world.state == ("Ready", "Serving")
    assert [pod.shape.nodes for pod in world.ready] == [after] * 2
    assert old.isdisjoint(pod.name for pod in world.pods)
    assert world.all(Kind.NETWORK_POLICY).keys() == world.all(Kind.SERVICE).keys() - {"smol"} == world.groups.keys()


@pytest.mark.parametrize(("before", "after", "devices"), [(2, 2, 2), (2, 2, 3), (1, 2, 2), (2, 1, 2)])
@pytest.mark.parametrize("limit", ["devices", pytest.param("quota", marks=pytest.mark.matrix)])
def test_an_old_replica_gives_way_after_the_wait(before, after, devices, limit):
    world = serving(*((devices, None) if limit == "devices" else (9, devices)), **spanning(before))
    world.write(**spanning(after), **CHANGED)

    assert world.run(110) == 1
    assert world.condition().reason == "MakingRoom"
    world.until("Serving", within=90)
    assert world.history == [(1, "Previous"), (2, "Serving")]


@pytest.mark.matrix
def test_no_replica_gives_way_if_that_would_not_be_enough():
    world = serving(2, **spanning(1))
    world.write(**spanning(3))

    assert world.run(600) == 1
    assert world.state == ("Degraded", "WaitingForDevice")
    assert "lacks a place for 2 of its 3 ranks" in world.status.message


@pytest.mark.matrix
def test_no_group_gives_way_for_an_image_that_does_not_pull():
    world = serving(2)
    world.write(**PAIR, engine={"image": MISSING_IMAGE})
    assert world.run(400) == 1
    assert (world.state, len(world.groups)) == (("Degraded", "ImagePullFailed"), 1)


@pytest.mark.parametrize(("before", "after"), [(2, 2), (1, 2), (2, 1)])
def test_the_last_good_revision_comes_back(before, after):
    world = serving(2, **spanning(before))
    world.write(**spanning(after), engine={"extraArgs": [CRASHES]})
    world.until("RolledBack")
    assert [pod.shape.nodes for pod in world.ready] == [before]
    assert "exited with code 1" in world.status.message


@pytest.mark.matrix
def test_new_keys_replace_the_groups():
    world = serving(2)
    world.write(**PAIR, auth={"apiKeysSecretRef": {"name": "keys"}})
    world.run(300)
    assert [pod.variant.keys for pod in world.ready] == ["keys"]


def test_scaling_down_stops_the_least_busy_and_keeps_its_names_while_it_drains():
    world = serving(6, replicas=3)
    for pod, requests in zip(world.ready, (4, 1, 9), strict=True):
        world.change(pod, answer=pod.answer.model_copy(update={"in_flight": requests}))
    idle = world.ready[1].group
    world.write(**PAIR, replicas=2)

    world.tick()
    world.reconcile()
    assert idle not in world.groups
    assert idle in world.all(Kind.SERVICE)
    assert idle in world.all(Kind.NETWORK_POLICY)

    world.write(**PAIR, replicas=0)
    world.run(20)
    assert (world.status.phase, world.pods, world.all(Kind.NETWORK_POLICY)) == ("Stopped", [], {})


def test_load_adds_groups_and_an_idle_service_sleeps_until_a_request():
    scaling = {"maxReplicas": 3, "targetConcurrency": 2, "scaleDownSeconds": 20, "zeroAfterSeconds": 60}
    world = serving(6, autoscaling=scaling)
    world.traffic.load = 4
    world.run(60)
    assert (world.status.ready, world.held) == ("2/2", 4)

    world.traffic.load = 0
    world.until("Idle")
    world.run(15)
    assert (world.groups, world.held, world.all(Kind.NETWORK_POLICY)) == ({}, 0, {})

    world.traffic.load = 1
    world.until("Serving", within=60)
    assert (world.status.ready, world.held) == ("1/1", 2)


@pytest.mark.parametrize(("before", "after"), [(2, 2), (1, 2), (2, 1)])
def test_a_canary_stands_beside_the_serving_replica_and_is_promoted(before, after):
    world = serving(6, **spanning(before))
    stable = world.ready
    world.write(**spanning(after), **CHANGED, rollout={"canary": {"weight": 20}})
    world.until("Canary")
    assert (world.status.canary.ready, world.status.canary.weight, world.held) == ("1/1", 20, before + after)
    assert [pod.uid for pod in world.ready] == [pod.uid for pod in stable]
    assert [pod.component for pod in world.canaries] == [names.CANARY]

    world.write(**spanning(after), **CHANGED)
    assert world.run(90) == 1
    assert (world.state, world.status.canary, world.held) == (("Ready", "Serving"), None, after)
    assert world.all(Kind.NETWORK_POLICY).keys() == world.groups.keys()


def test_changed_settings_reach_every_rank_at_once():
    world = serving(2)
    world.write(**PAIR, limits={"maxQueue": 1})
    assert len(world.reconcile().touch) == 2


def test_groups_start_one_at_a_time_so_that_as_many_serve_as_fit():
    world = GroupSimulation(devices=3)
    world.write(**PAIR, replicas=3)
    for _ in range(60):
        world.tick()
        half = [name for name in world.groups if any(not pod.node for pod in world.ranks(name) if not pod.gone)]
        assert len(half) <= 1
    assert (world.status.ready, world.state) == ("1/3", ("Degraded", "WaitingForDevice"))


def test_two_services_that_each_need_all_devices_do_not_deadlock():
    rivals = [GroupSimulation(devices=1), GroupSimulation(devices=1)]
    for number, world in enumerate(rivals):
        world.uid = f"u{number}"
        world.write(**PAIR)
        world.run(15)
    assert [world.held for world in rivals] == [1, 1]

    def run(seconds):
        for _ in range(seconds // 5):
            for world, other in (rivals, rivals[::-1]):
                world.devices = 2 - other.held
                world.tick()

    run(120)
    waiting, winner = sorted(rivals, key=lambda world: len(world.ready))
    assert (winner.state, waiting.condition().reason) == (("Ready", "Serving"), "WaitingForDevice")
    winner.write(**PAIR, replicas=0)
    run(60)
    assert waiting.state == ("Ready", "Serving")


@pytest.mark.matrix
def test_a_half_placed_group_keeps_its_devices_while_a_node_is_coming():
    world = GroupSimulation(devices=1)
    world.node_is_coming = True
    world.write(**PAIR)
    world.run(20)
    first = [pod.uid for pod in world.pods]
    world.run(300)
    assert ([pod.uid for pod in world.pods], world.condition().reason) == (first, "WaitingForNode")


@pytest.mark.parametrize(
    ("overlay", "field", "expected"),
    [
        ({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "a"}}}, "labels", {"kueue.x-k8s.io/queue-name": "a"}),
        ({"spec": {"schedulerName": "volcano"}}, "annotations", {"scheduling.volcano.sh/group-min-member": "2"}),
    ],
)
def test_a_gang_scheduler_is_told_of_each_group_and_left_to_place_it(overlay, field, expected):
    world = GroupSimulation(devices=1)
    world.write(**PAIR, replicas=2, podTemplate=overlay)
    world.run(20)
    first = [pod.uid for pod in world.pods]
    world.run(120)

    assert len(first) == 4
    assert [pod.uid for pod in world.pods] == first
    assert all(expected.items() <= each["metadata"][field].items() for each in world.groups.values())


def losing_rank_1(world, cause, *, missing):
    loss = Loss(rank=1, cause=cause, at=world.now)
    answer = RuntimeStatus(state=State.STARTING, group=GroupStatus(missing=missing, loss=loss))
    world.change(world.pods[0], ready=False, answer=answer)


@pytest.mark.parametrize("leaders_code", [EXIT_WITH_GROUP, 1])
def test_a_death_is_explained_with_the_log_of_the_rank_that_caused_it(leaders_code):
    world = serving(2)
    leader, follower = world.pods
    losing_rank_1(world, "its engine ended with code 1", missing=[])
    world.change(leader, containers=RUNNING | {"engine": Container(running=True, exit=Exit(code=leaders_code))})
    loads_again = RUNNING | {"engine": Container(running=True, started=True, exit=Exit(code=1))}
    world.change(
        follower, ready=False, containers=loads_again, engine_log="torch.OutOfMemoryError: CUDA out of memory."
    )
    world.reconcile()
    assert world.condition().reason == "DeviceOutOfMemory"
    assert f'rank 1 of group {leader.group}: the engine said "torch.OutOfMemoryError' in world.status.message


def test_a_rank_that_stays_away_is_named_with_its_node():
    world = serving(2)
    running = Container(running=True, running_since=world.now - timedelta(days=1))
    for pod in world.pods:
        world.change(pod, containers=RUNNING | {"engine": running, "runtime": running})
    losing_rank_1(world, "it was silent for 7 seconds", missing=[1])
    world.reconcile()
    assert world.condition().reason == "RankLost"
    assert "was lost (it was silent for 7 seconds), so the group starts again" in world.status.message

    world.wait(60)
    world.reconcile()
    assert world.condition().reason == "RankUnreachable"
    assert "does not reach port 9091 of rank 0: check its node node" in world.status.message


def test_a_pod_that_was_replaced_between_two_looks_is_noticed():
    world = serving(2)
    leader, follower = world.pods
    world.change(follower, uid="another", ready=False)
    world.change(leader, ready=False, answer=RuntimeStatus(state=State.STARTING))
    world.reconcile()
    world.reconcile()
    assert f"the pod of rank 1 of group {leader.group} was replaced, so the group starts" in world.status.message
    world.until("Serving")
    assert world.pods[0].uid == leader.uid


def test_pods_that_are_replaced_again_and_again_hold_the_group_up():
    world, reasons = serving(2), []
    for uid in "abc":
        world.change(world.pods[1], uid=uid, ready=False)
        world.change(world.pods[0], ready=False, answer=RuntimeStatus(state=State.STARTING))
        world.reconcile()
        world.reconcile()
        reasons.append(world.condition().reason)
    assert reasons == ["RankLost", "RankLost", "RankReplaced"]


def test_a_replaced_leader_gets_traffic_again():
    world = serving(2)
    world.evict(world.pods[0])
    assert world.run(60) == 0
    assert (len(world.ready), world.state) == (1, ("Ready", "Serving"))


@pytest.mark.parametrize("seen_by_kubernetes", [True, False])
def test_a_group_with_a_pod_on_a_dead_node_is_replaced_whole(seen_by_kubernetes):
    world = serving(4)
    leader, follower = world.pods
    stops_by = world.now + timedelta(seconds=600 if seen_by_kubernetes else -60)
    world.change(follower, gone=True, ready=False, stops_by=stops_by, lost_its_node=seen_by_kubernetes)
    world.tick()
    world.tick()

    assert "rank 1 of the group before it was lost with the node" in world.status.message
    world.until("Serving", within=60)
    assert leader.group not in world.groups


@pytest.mark.parametrize(
    ("accelerator", "pods", "words"),
    [
        (spanning(1, count=8), 0, f"accelerator.count is 8, but no node has more than 4 {GPU}"),
        (spanning(3, count=4), 2, f"accelerator.nodes is 3, but all nodes together hold only 2 with 4 {GPU} each"),
    ],
)
def test_devices_that_the_cluster_does_not_have_are_named(accelerator, pods, words):
    world = GroupSimulation(devices=4)
    world.write(**accelerator)
    world.run(15)
    for _ in range(12):  # also while a half-placed group rests, and has no pod
        world.pods = [replace(pod, supply=Supply(GPU, 4, pods)) for pod in world.pods]
        world.tick()
        assert (world.condition().reason, words in world.status.message) == ("TooFewDevices", True)


async def test_the_nodes_supply_counts_whole_pods():
    world = GroupSimulation(devices=0)
    world.write(**spanning(3, count=4))
    world.run(15)
    offers = [{GPU: "8"}, {GPU: "3"}, {"cpu": "64"}]
    api = SimpleNamespace(node_offers=AsyncMock(return_value=offers))
    assert await Nodes().supply(api, world.pods[0]) == Supply(GPU, most=8, pods=2)

    api.node_offers.return_value = offers[-1:]  # as with a pool that is scaled to no node
    assert await Nodes().supply(api, world.pods[0]) is None


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"storage": {"type": "Volume"}}, "spec.storage.accessMode"),
        ({"storage": {"type": "Volume", "claimName": "mine"}}, "storage.claimName"),
        ({"model": {"uri": "pvc://mine/model"}}, "model.uri"),
    ],
)
def test_storage_for_one_node_is_refused_by_name(sections, words):
    world = GroupSimulation(devices=2)
    world.add(Kind.CLAIM.header | {"metadata": {"name": "mine"}, "spec": {"accessModes": ["ReadWriteOnce"]}})
    world.write(**PAIR, **sections)
    world.run(20)
    assert (world.status.phase, world.groups, words in world.status.message) == ("Failed", {}, True)


@pytest.mark.parametrize("kind", ["NetworkPolicy", "StatefulSet"])
def test_no_rank_starts_and_no_replica_goes_if_a_groups_child_is_refused(kind):
    world = serving(3, **spanning(1))
    world.refuses = lambda each: "not here" if each["kind"] == kind else None
    world.write(**PAIR, rollout={"maxSurge": 0, "maxUnavailable": 1})
    assert world.run(60) == 1
    assert (world.groups, world.condition().reason) == ({}, "ChildRejected")


def test_render_gives_each_groups_objects_under_names_that_kubernetes_takes():
    document = manifest(**PAIR, replicas=2)
    document["metadata"] |= {"name": "n" * 40, "namespace": "team"}
    objects = render(parse(document))
    sets = [each for each in objects if each["kind"] == "StatefulSet"]

    assert len({each["metadata"]["name"] for each in sets}) == 2
    for each in sets:
        name, pod = each["metadata"]["name"], each["spec"]["template"]["metadata"]
        policy, service, _ = (other["spec"] for other in objects if other["metadata"]["name"] == name)
        assert len(f"{name}-0123456789") <= 63
        assert pod["annotations"][names.LEADER] == f"{name}-0.{name}.team.svc"
        assert service["selector"] == policy["podSelector"]["matchLabels"] == {names.GROUP_LABEL: name}
        from_group, from_anyone = policy["ingress"]
        assert from_group == {"from": [{"podSelector": policy["podSelector"]}]}
        assert [port["port"] for port in from_anyone["ports"]] == [8000, 9090]
