import pytest

from tests.support.manifests import resource
from tests.support.simulation import Simulation
from textgen_operator.kube.objects import Kind
from textgen_operator.render import render
from textgen_runtime.config.errors import SpecError

KEYS = {"auth": {"apiKeysSecretRef": {"name": "keys"}}}
OPEN = {"auth": {"open": True}}
EXPOSED = {"service": {"type": "LoadBalancer"}}


def serving(**sections):
    cluster = Simulation(devices=4)
    cluster.write(**sections)
    cluster.until("Serving")
    return cluster


def type_of(cluster):
    return cluster.child(Kind.SERVICE)["spec"]["type"]


@pytest.mark.parametrize("kind", ["NodePort", "LoadBalancer"])
def test_a_new_service_with_no_keys_is_refused_until_that_is_said_to_be_meant(world, kind):
    world.deploy(service={"type": kind})
    assert (world.state, type_of(world), world.child(Kind.DEPLOYMENT)) == (("Failed", "InvalidSpec"), "ClusterIP", None)
    assert "auth.open" in world.status.message
    with pytest.raises(SpecError, match=r"auth\.open"):
        render(resource(service={"type": kind}))

    world.deploy(service={"type": kind}, **OPEN)
    assert (type_of(world), world.deployment["replicas"], "Unprotected" in world.holding) == (kind, 1, False)


def test_a_running_service_stays_inside_and_scales_and_opening_it_restarts_nothing():
    cluster = serving()
    (first,) = cluster.ready
    cluster.write(replicas=2, **EXPOSED)
    assert cluster.run(60) == 1
    assert (cluster.state, type_of(cluster), len(cluster.ready)) == (("Degraded", "InvalidSpec"), "ClusterIP", 2)

    cluster.write(replicas=2, **EXPOSED, **OPEN)
    cluster.until("Serving")
    assert (type_of(cluster), cluster.ready[0].name) == ("LoadBalancer", first.name)


def test_exposed_together_with_its_keys_it_waits_for_the_pods_that_have_none():
    cluster = serving()
    cluster.write(**EXPOSED, **KEYS)
    for _ in range(20):
        cluster.tick()
        assert type_of(cluster) == "ClusterIP" or all(pod.variant.keys for pod in cluster.servers)
    assert (cluster.state, type_of(cluster)) == (("Ready", "Serving"), "LoadBalancer")


def test_dropping_auth_keeps_the_keys_and_the_address():
    cluster = serving(**EXPOSED, **KEYS)
    (pod,) = cluster.ready
    cluster.write(**EXPOSED)
    cluster.run(60)
    assert (cluster.state, type_of(cluster)) == (("Degraded", "InvalidSpec"), "LoadBalancer")
    assert [each.name for each in cluster.servers] == [pod.name]


@pytest.mark.parametrize("deleted", [Kind.SERVICE, Kind.DEPLOYMENT])
@pytest.mark.parametrize("before", [{}, EXPOSED], ids=["inside", "exposed"])
def test_a_refused_spec_never_takes_the_keys_off(before, deleted):
    cluster = serving(**before, **KEYS)
    cluster.write(**EXPOSED)
    cluster.run(30)
    cluster.delete(deleted)
    cluster.run(60)
    assert [pod.variant.keys for pod in cluster.servers] == ["keys"]
    assert type_of(cluster) == ("LoadBalancer" if before and deleted is Kind.DEPLOYMENT else "ClusterIP")


def test_once_open_is_removed_the_callers_are_served_on_and_no_other_model_is_exposed():
    cluster = serving(**EXPOSED, **OPEN)
    private = {"model": {"uri": "hf://org/private"}}
    cluster.write(**EXPOSED, **private)
    assert cluster.run(60) == 1
    assert (cluster.state, cluster.history) == (("Degraded", "InvalidSpec"), [(1, "Serving")])
    assert (type_of(cluster), "Unprotected" in cluster.holding) == ("LoadBalancer", True)
    assert "stays open to anyone" in cluster.status.message

    cluster.write(**private)
    cluster.tick()
    assert type_of(cluster) == "ClusterIP"
    cluster.until("Serving")


def test_one_that_runs_so_from_before_goes_on_takes_changes_and_says_so_once():
    cluster = serving(**EXPOSED, **OPEN)
    cluster.status = cluster.status.model_copy(update={"history": []})  # as 0.1.0 left it
    cluster.write(**EXPOSED, engine={"maxModelLen": 1024})
    cluster.run(60)
    cluster.delete(Kind.SERVICE)
    cluster.run(10)
    assert (cluster.state, cluster.history[-1], type_of(cluster)) == (
        ("Ready", "Serving"),
        (2, "Serving"),
        "LoadBalancer",
    )
    assert (cluster.events.count("ExposedWithoutKeys"), "auth.open" in cluster.status.message) == (1, True)

    cluster.write(**EXPOSED, **KEYS)
    cluster.until("Serving")
    assert (cluster.status.message, "Unprotected" in cluster.holding, type_of(cluster)) == (None, False, "LoadBalancer")
