"""The released operator's own plan writes the children of each state, and today's plan takes them over."""

import json
import subprocess
import sys

import pytest

from testbed import released
from tests.support.simulation import CRASHES, Simulation
from textgen_operator.kube.objects import Kind
from textgen_runtime.config.defaults import Defaults

# With the World of the release's own tests. Only the first spec gets a ready pod, and only inspections end.
OLD_PLAN = """
import json, sys
sys.path[:0] = [".", "tests/operator"]
from conftest import World

def children(specs):
    world = World()
    for number, spec in enumerate(specs):
        world.write(**{"accelerator": {"type": "nvidia"}} | spec)
        world.reconcile()
        while any("inspect" in name or number == 0 for name in world.jobs):
            world.end_job(revision=f"old-{number}")
            world.reconcile()
        if number == 0:
            world.pods = [world.ready_pod()]
            world.reconcile()
        yield json.loads(json.dumps([*world.children.values(), *world.claims.values()]))

json.dump({name: list(children(specs)) for name, specs in json.load(sys.stdin).items()}, sys.stdout)
"""

FIRST = {"generation": {"defaults": {"systemPrompt": "first"}}}
NEXT = {"model": {"uri": "hf://org/next"}}
SHARED = {"storage": {"type": "Volume", "accessMode": "ReadWriteMany"}}
STEADY = {
    "plain": [FIRST],
    "with keys": [{"auth": {"apiKeysSecretRef": {"name": "keys"}}}],
    "restarted": [{"annotations": {"textgen.dev/restart": "1"}}],
    "on a volume": [{"storage": {"type": "Volume", "retain": True}}],
    "on a shared volume": [SHARED],
    "exposed": [{"service": {"type": "LoadBalancer"}}],
    "on a slice of a device": [{"accelerator": {"type": "nvidia", "resourceName": "nvidia.com/mig-1g.10gb"}}],
    "stopped": [{}, {"replicas": 0}],
}
CHANGING = {
    "model": [FIRST, FIRST | NEXT],
    "restart": [{"annotations": {"textgen.dev/restart": value}} for value in "12"],
    "crashing": [FIRST, FIRST | {"engine": {"extraArgs": [CRASHES]}}],
    "invalid": [FIRST, FIRST | {"engine": {"extraArgs": ["--por=1"]}}],
    "fetching": [SHARED, SHARED | NEXT],
}


@pytest.fixture(scope="module")
def left_in(old):
    """Gives a cluster with one device, as the released operator leaves it in the state of this name."""
    specs = STEADY | CHANGING
    command = [sys.executable, "-c", OLD_PLAN]
    states = subprocess.check_output(command, input=json.dumps(specs), env=old, cwd=released.checkout(), text=True)

    def cluster_in(name):
        cluster = Simulation()
        for children in json.loads(states)[name]:
            cluster.run_children(children)
        cluster.write(**specs[name][-1])
        return cluster

    return cluster_in


@pytest.mark.parametrize("fixed_ids", [True, False])
@pytest.mark.parametrize("name", STEADY | CHANGING)
def test_the_upgrade_changes_no_template_and_stops_no_pod(left_in, name, fixed_ids):
    cluster = left_in(name)
    cluster.defaults = Defaults(fixed_ids=fixed_ids)
    template, pods, claims = cluster.deployment["template"], [pod.name for pod in cluster.servers], set(cluster.claims)
    cluster.run(10)
    assert (cluster.deployment["template"], [pod.name for pod in cluster.servers]) == (template, pods)
    assert (cluster.history[0], cluster.status.resolved.revision) == ((1, "Serving"), "old-0")
    assert claims <= set(cluster.claims)
    if name in STEADY:
        assert (cluster.history, cluster.reconcile().idle) == ([(1, "Serving")], True)
        assert (cluster.condition().status, "Unprotected" in cluster.holding) == ("True", name == "exposed")
        assert cluster.child(Kind.SERVICE)["spec"]["type"] == ("LoadBalancer" if name == "exposed" else "ClusterIP")


@pytest.mark.parametrize("name", ["model", "fetching"])
def test_a_change_that_was_under_way_ends_at_its_commit_and_with_the_latest_settings(left_in, name):
    cluster = left_in(name)
    cluster.run(10)
    cluster.write(**CHANGING[name][-1] | {"generation": {"defaults": {"systemPrompt": "latest"}}})
    cluster.until("Serving")
    (pod,) = cluster.servers
    assert (cluster.commit_of(pod), "latest" in cluster.settings_of[pod.name]) == ("old-1", True)


def test_its_pods_get_routers_with_their_keys_and_sleep_and_wake_as_they_were(left_in):
    cluster = left_in("with keys")
    cluster.run(10)
    template = cluster.deployment["template"]
    cluster.write(**STEADY["with keys"][-1], autoscaling={"zeroAfterSeconds": 30})
    cluster.until("Idle", within=90)
    assert cluster.traffic.deployment["template"]["spec"]["volumes"][-1]["secret"]["secretName"] == "keys"
    cluster.traffic.load = 1
    cluster.until("Serving", within=60)
    assert (cluster.deployment["template"], cluster.history) == (template, [(1, "Serving")])


def test_the_next_change_of_the_pods_gets_a_profile_of_the_same_commit(left_in):
    cluster = left_in(next(iter(STEADY)))
    cluster.run(10)
    cluster.write(**next(iter(STEADY.values()))[-1] | {"engine": {"maxModelLen": 99}})
    cluster.reconcile()
    (job,) = cluster.jobs.values()
    assert '"revision":"old-0"' in job["spec"]["template"]["spec"]["containers"][0]["command"][-1]


def test_a_change_that_was_under_way_and_fails_is_rolled_back(left_in):
    cluster = left_in("crashing")
    template = cluster.template_of(*cluster.ready)
    cluster.until("RolledBack")
    assert cluster.template_of(*cluster.ready) == template
