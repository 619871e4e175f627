import copy

import pytest

from testbed.kube import eventually
from tests.support.manifests import EVERY_FIELD, manifest

CHILDREN = [("deployments", "smol"), ("services", "smol"), ("configmaps", "smol-textgen")]


@pytest.fixture(scope="module")
def idle(cluster, operator):
    """A namespace with an inspected service of no replicas, which costs no engine."""
    with cluster.namespace() as space:
        space.apply(manifest(replicas=0))
        space.wait_for("smol", "ScaledToZero")
        yield space


def content(child):
    """Without the address, which Kubernetes gives anew."""
    return child.get("data") or {key: value for key, value in child["spec"].items() if "clusterIP" not in key}


@pytest.mark.parametrize(("plural", "name"), CHILDREN)
def test_a_deleted_child_comes_back(idle, plural, name):
    before = idle.get(plural, name)
    idle.kubectl("delete", plural, name, "--wait=false")
    after = eventually(
        lambda: idle.get(plural, name),
        lambda now: now and now["metadata"]["uid"] != before["metadata"]["uid"],
    )
    assert content(after) == content(before)


def test_a_deleted_history_is_begun_again_from_the_deployment(idle):
    (before,) = idle.select("controllerrevisions")
    idle.kubectl("delete", "controllerrevisions", "--all", "--wait=false")
    (after,) = eventually(
        lambda: idle.select("controllerrevisions"),
        lambda now: now and now[0]["metadata"]["uid"] != before["metadata"]["uid"],
    )
    assert after["data"]["pods"] == before["data"]["pods"]


def test_an_edit_by_hand_is_undone(idle):
    def images():
        return [each["image"] for each in idle.get("deployments", "smol")["spec"]["template"]["spec"]["containers"]]

    before = images()
    idle.kubectl("set", "image", "deployment/smol", "engine=other.invalid/engine:1")
    eventually(images, lambda now: now == before)


def test_a_child_that_lost_its_label_gets_it_back(idle):
    idle.kubectl("label", "service", "smol", "textgen.dev/service-")
    eventually(lambda: idle.get("services", "smol")["metadata"]["labels"].get("textgen.dev/service"))


def test_the_inspect_job_goes_once_its_answer_is_kept(idle):
    eventually(lambda: idle.select("jobs") + idle.select("pods"), lambda left: not left)


def test_scale_reaches_the_deployment_and_has_a_selector(space):
    space.apply(manifest(replicas=0, accelerator={"type": "nvidia", "resourceName": "example.com/absent"}))
    space.wait_for("smol", "ScaledToZero")
    space.kubectl("scale", "tgs/smol", "--replicas=2")
    scale = eventually(lambda: space.get("textgenservices", "smol/scale")["status"], lambda now: now["replicas"] == 2)
    assert len(space.select("pods", scale["selector"])) == 2


def test_another_owners_service_is_left_alone(space):
    space.kubectl("create", "service", "clusterip", "smol", "--tcp=5432")
    theirs = space.get("services", "smol")
    space.apply(manifest(replicas=0))
    status = space.wait_for("smol", "NameConflict")
    assert "Service smol" in status["message"]
    assert space.get("services", "smol") == theirs

    space.kubectl("delete", "service", "smol")
    space.wait_for("smol", "ScaledToZero")


@pytest.mark.alone
def test_a_restarted_operator_writes_nothing(space, operator):
    # Every field, but of a model that is there, since the API server respells some of them.
    document = copy.deepcopy(EVERY_FIELD)
    document["spec"] |= {"model": manifest()["spec"]["model"], "replicas": 0}
    del document["spec"]["runtime"]["image"], document["spec"]["podTemplate"]["spec"]["nodeSelector"]
    space.apply(document)
    space.wait_for("qwen", "NoStorageClass")
    eventually(lambda: space.select("jobs"), lambda left: not left)

    with operator.killed():
        version = space.get("textgenservices", "qwen")["metadata"]["resourceVersion"]
    space.apply(manifest("later", replicas=0))
    space.wait_for("later", "ScaledToZero")  # Queued after qwen, so that has had its turn.

    log = operator.log()
    assert f"{space.name}/later: applied" in log
    assert f"{space.name}/qwen" not in log
    assert space.get("textgenservices", "qwen")["metadata"]["resourceVersion"] == version


@pytest.mark.alone
def test_deleting_the_resource_needs_no_operator(space, operator):
    space.apply(manifest(accelerator={"type": "nvidia", "resourceName": "example.com/absent"}))
    space.wait_for("smol", "WaitingForDevice")

    def left():
        kinds = ("deployments", "replicasets", "pods", "jobs", "services", "configmaps", "controllerrevisions")
        return [kind for kind in kinds if space.select(kind, "textgen.dev/service=smol")]

    assert {"deployments", "pods", "services", "configmaps"} <= set(left())
    with operator.killed():
        space.kubectl("delete", "tgs", "smol", "--timeout=60s")
        eventually(left, lambda kinds: not kinds)


@pytest.mark.parametrize("verb", ["get", "list", "watch"])
def test_the_operator_cannot_read_secrets(operator, verb):
    account = f"--as=system:serviceaccount:{operator.home.name}:textgen-operator"
    assert operator.home.try_kubectl("auth", "can-i", verb, "secrets", account).stdout.strip() == "no"
    assert operator.home.try_kubectl("auth", "can-i", verb, "deployments", account).stdout.strip() == "yes"
