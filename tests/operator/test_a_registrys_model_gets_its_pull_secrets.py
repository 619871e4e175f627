from tests.support.simulation import Simulation
from textgen_operator.children.blueprint import blueprint
from textgen_operator.kube.objects import named
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.weights import Inspection

URI = "oci://registry.example/org/smol:v1"
SPEC = {
    "model": {"uri": URI, "credentialsSecretRef": {"name": "own"}},
    "podTemplate": {"spec": {"imagePullSecrets": [{"name": "pods"}, {"name": "own"}]}},
}


def readers(pod):
    """Returns the containers that have the logins, by name."""
    everyone = (*pod.get("initContainers", []), *pod["containers"])
    return {each["name"]: each for each in everyone if named(each.get("volumeMounts", []), "pull-secrets")}


def test_every_step_that_asks_the_registry_has_them_and_no_other_container():
    cluster, pods = Simulation(), []
    cluster.defaults = Defaults.model_validate({"imagePullSecrets": ["charts"]})
    cluster.refuses = lambda each: (
        pods.append(each["spec"]["template"]["spec"]) if "template" in each.get("spec", {}) else None
    )
    cluster.write(**SPEC, storage={"type": "Volume", "accessMode": "ReadWriteMany"})
    cluster.until("Serving")
    cluster.write(**SPEC)
    cluster.until("Preflight")

    assert {tuple(readers(pod)) for pod in pods} == {("inspect",), ("fetch",)}
    for pod in pods:
        (container,) = readers(pod).values()
        secrets = [each["secret"] for each in named(pod["volumes"], "pull-secrets")["projected"]["sources"]]
        assert [(each["name"], each["optional"]) for each in secrets] == [
            ("own", True),
            ("pods", True),
            ("charts", True),
        ]
        assert secrets[0]["items"][0] == {"key": ".dockerconfigjson", "path": "00-own.dockerconfigjson.json"}
        folder = named(container["env"], "TEXTGEN_PULL_SECRETS")["value"]
        assert named(container["volumeMounts"], "pull-secrets") == {
            "name": "pull-secrets",
            "mountPath": folder,
            "readOnly": True,
        }


def test_no_other_source_gets_them_and_a_public_model_needs_none(world):
    for spec in (SPEC | {"model": {"uri": "hf://org/smol"}}, {"model": {"uri": URI}}):
        world.deploy(**spec)
        assert not readers(world.deployment["template"]["spec"])


def test_a_pull_secret_without_a_name_is_refused(world):
    world.deploy(model={"uri": URI}, podTemplate={"spec": {"imagePullSecrets": [{"secret": "x"}]}})
    assert "imagePullSecrets[0] needs the name of a Secret" in world.status.message


def test_the_store_has_room_for_unpacking(world):
    world.write(model={"uri": URI})
    inspection = Inspection(revision="sha256:0", total_bytes=2**30, weight_bytes=2**30, unpacking_bytes=2**30)
    assert blueprint(world.observe().resource.service, inspection, Defaults()).store.node_disk == "2356Mi"
