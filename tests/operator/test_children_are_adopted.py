import pytest

from textgen_crds.status import Status
from textgen_operator.kube.objects import Kind
from textgen_operator.kube.writes import Verb
from textgen_runtime.config.defaults import Defaults

STORED = {"storage": {"type": "Volume"}, "generation": {"defaults": {"seed": 7}}}


def restore(world):
    """The resource is new, and its children have no owner."""
    world.uid, world.status, world.defaults = "u2", Status(), Defaults(runtime_image="textgen:9")
    for each in world.objects.values():
        del each["metadata"]["ownerReferences"]


@pytest.mark.parametrize("lost", [None, Kind.CONTROLLER_REVISION, Kind.CONFIG_MAP])
def test_restored_children_are_adopted_with_no_restart(world, lost):
    world.deploy(**STORED)
    world.pods = [world.ready_pod()]
    world.reconcile()
    deployment, files = world.deployment, world.files
    restore(world)
    world.delete(lost)
    verbs = {write.ref.kind: write.verb for write in world.reconcile().writes}
    assert {verb for kind, verb in verbs.items() if kind is not lost} == {Verb.ADOPT}
    assert {each["metadata"]["ownerReferences"][0]["uid"] for each in world.objects.values()} == {"u2"}
    assert (world.deployment, world.files, world.state) == (deployment, files, ("Ready", "Serving"))
    assert world.reconcile().idle


def test_nothing_is_made_beside_another_owners_deployment(world):
    world.add({"kind": "Deployment", "metadata": {"name": "smol"}, "spec": {}})
    steps = world.reconcile()
    assert (steps.apply, world.state) == ([], ("Failed", "NameConflict"))
    assert steps.again_in


def test_another_owners_budget_holds_up_nothing_else(serving):
    theirs = {"kind": "PodDisruptionBudget", "metadata": {"name": "smol-textgen"}}
    serving.add(theirs)
    assert serving.reconcile().idle
    serving.deploy(replicas=2)
    assert (serving.state, serving.deployment["replicas"]) == (("Degraded", "NameConflict"), 2)
    assert serving.child(Kind.DISRUPTION_BUDGET) is theirs


def test_a_service_that_is_created_again_waits_for_the_old_children_without_failing(serving):
    serving.uid, serving.status, serving.pods = "u2", Status(), []
    assert not serving.reconcile().writes
    assert serving.state == ("Pending", "WaitingForDeletion")
