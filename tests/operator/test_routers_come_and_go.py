from dataclasses import replace

import pytest

from tests.support.manifests import resource
from tests.support.simulation import CRASHES, Simulation
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Ref
from textgen_operator.observe.pods import Unschedulable
from textgen_operator.render import render
from textgen_runtime.config.defaults import Defaults, NetworkPeers

ROUTERS = names.router_children("smol")


@pytest.fixture
def world():
    world = Simulation()
    world.write()
    world.until("Serving")
    return world


@pytest.fixture
def routed(world):
    world.write(routing={})
    world.run(20)
    return world


def rendered(defaults=None, **sections):
    return {Ref.to(each): each for each in render(resource(**sections), defaults=defaults or Defaults())}


def test_only_a_service_that_needs_routers_has_any():
    assert not rendered(autoscaling={"maxReplicas": 3}).keys() & ROUTERS
    assert rendered(autoscaling={"zeroAfterSeconds": 60}).keys() >= set(ROUTERS)


def test_traffic_moves_only_once_the_routers_have_found_the_pods(world):
    pods = [pod.name for pod in world.servers]
    world.write(routing={"policy": "leastLoad"})
    world.traffic.finds_pods = False
    world.run(30)
    assert (world.traffic.entrance, world.condition().reason) == ("server", "StartingRouters")

    world.traffic.finds_pods = True
    world.run(15)
    assert (world.traffic.entrance, world.state) == ("router", ("Ready", "Serving"))
    assert (world.traffic.config.policy, [pod.name for pod in world.servers]) == ("leastLoad", pods)
    assert world.tick().idle


def test_routers_go_after_the_traffic_and_their_config_after_them(routed):
    routed.write()
    routed.tick()
    assert (routed.traffic.entrance, len(routed.traffic.routers)) == ("server", 2)
    routed.tick()
    assert {ref.kind for ref in ROUTERS if ref in routed.objects} == {Kind.CONFIG_MAP, Kind.SERVICE}
    routed.run(15)
    assert not routed.objects.keys() & ROUTERS
    assert routed.tick().idle


def test_with_no_router_ready_the_pods_take_the_traffic(routed):
    routed.traffic.routers_start = False
    routed.pods = [replace(pod, ready=False, answer=None) if pod.is_router else pod for pod in routed.pods]
    routed.tick()
    assert routed.traffic.entrance == "server"


def test_routers_that_are_cut_off_from_the_pods_are_passed_by_until_that_is_mended(routed):
    routed.traffic.finds_pods = False
    routed.run(30)
    assert (routed.traffic.entrance, routed.tick().again_in) == ("router", 31)
    routed.run(35)
    assert (routed.traffic.entrance, routed.state) == ("server", ("Degraded", "RouterCutOff"))

    routed.traffic.finds_pods = True
    routed.until("Serving", within=15)
    assert routed.traffic.entrance == "router"


def test_a_router_with_no_node_is_told_in_its_own_fields(routed):
    full = Unschedulable("0/1 nodes are available: 1 Insufficient cpu.", routed.now)
    first = routed.traffic.routers[0]
    routed.pods = [replace(pod, ready=False, unschedulable=full) if pod is first else pod for pod in routed.pods]
    routed.reconcile()
    assert (routed.state, routed.traffic.entrance) == (("Degraded", "RouterUnschedulable"), "router")
    assert "ask for less in runtime.resources" in routed.status.message


def test_routers_that_the_namespace_refuses_hold_up_no_change(world):
    world.refuses = lambda manifest: "no more" if Ref.to(manifest) in ROUTERS else None
    world.write(routing={}, generation={"defaults": {"seed": 1}})
    assert world.run(30) == 1
    assert (world.state, world.history[-1]) == (("Degraded", "ChildRejected"), (2, "Serving"))
    assert world.traffic.entrance == "server"


def test_an_upgrade_replaces_the_routers_and_no_model(routed):
    template = routed.deployment["template"]
    routed.defaults = Defaults(runtime_image="textgen:next")
    routed.run(20)
    assert routed.traffic.deployment["template"]["spec"]["containers"][0]["image"] == "textgen:next"
    assert routed.deployment["template"] == template


def test_a_bad_change_does_not_reach_the_routers(routed):
    before = routed.traffic.deployment
    routed.write(routing={}, engine={"extraArgs": [CRASHES]}, podTemplate={"spec": {"priorityClassName": "typo"}})
    routed.until("RolledBack")
    assert routed.traffic.deployment == before


def test_a_router_has_the_keys_but_no_credentials_device_or_place_in_the_pool():
    pod = {
        "metadata": {"labels": {"team": "a", "kueue.x-k8s.io/queue-name": "gpus"}},
        "spec": {"nodeSelector": {"pool": "h100", "kubernetes.io/arch": "amd64"}},
    }
    keys = {"apiKeysSecretRef": {"name": "keys"}}
    children = rendered(routing={}, accelerator={"type": "nvidia"}, auth=keys, podTemplate=pod)
    template = children[names.router_child("smol", Kind.DEPLOYMENT)]["spec"]["template"]
    spec, labels = template["spec"], template["metadata"]["labels"]
    assert (spec["automountServiceAccountToken"], spec["nodeSelector"]) == (False, {"kubernetes.io/arch": "amd64"})
    assert "nvidia" not in str(spec["containers"])
    assert spec["volumes"][-1]["secret"]["secretName"] == "keys"
    assert labels.keys() & pod["metadata"]["labels"].keys() == {"team"}


def test_a_network_policy_lets_the_routers_reach_both_ports():
    peers = [{"namespaceSelector": {"matchLabels": {"team": "a"}}}]
    defaults = Defaults(network_policy=NetworkPeers(api_from=peers, admin_from=peers))
    rules = rendered(defaults, routing={})[names.fixed_child("smol", Kind.NETWORK_POLICY)]["spec"]["ingress"]
    routers = {"podSelector": {"matchLabels": names.selector_labels("smol", "router")}}
    assert [rule["from"][:2] for rule in rules] == [[*peers, routers]] * 2
