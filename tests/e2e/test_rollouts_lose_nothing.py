import yaml

from testbed.kube import eventually
from tests.support import light
from tests.support.load import no_request_fails
from tests.support.manifests import CHECKOUT


def test_a_model_change_under_streaming_load_loses_no_request(space, serve, hub):
    serve(space, replicas=2)
    old = space.serving_pods("smol", 2)
    revision = space.status("smol")["resolved"]["revision"]

    with no_request_fails(space, clients=4):
        serve(space, replicas=2, model={"uri": f"hf://{light.MODELS[1]}"})
        space.serving_pods("smol", 2)
        eventually(lambda: [space.get("pods", pod["metadata"]["name"]) for pod in old], lambda left: not any(left))
    assert space.status("smol")["resolved"]["revision"] != revision

    def evict(pod):
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{space.name}/pods/{name}/eviction"
        return space.try_kubectl("create", f"--raw={path}", "--filename=-", document=eviction)

    # While two replicas are at hand: a node's drain takes one at a time.
    first, second = space.pods("smol")
    eventually(lambda: space.get("poddisruptionbudgets", "smol-textgen")["status"]["disruptionsAllowed"] == 1)
    hub.flow.hold()  # so that the first one's replacement is not ready before the second is asked to go
    assert evict(first).returncode == 0
    assert "disruption budget" in evict(second).stderr


def test_the_example_autoscaler_is_not_fought(space, serve):
    serve(space, accelerator={"type": "nvidia", "resourceName": "example.com/absent"})
    # There is no metrics adapter here, so what the autoscaler enforces is its minimum.
    space.apply(yaml.safe_load((CHECKOUT / "examples/hpa.yaml").read_text()))
    eventually(lambda: space.status("smol").get("replicas"), lambda now: now == 2)

    serve(space, accelerator={"type": "nvidia", "resourceName": "example.com/absent"}, limits={"maxQueue": 1})
    assert space.wait_for("smol", "WaitingForDevice")["replicas"] == 2
    assert space.get("deployments", "smol")["spec"]["replicas"] == 2


def test_a_frozen_engine_is_restarted_and_warmed_again(space, serve, one_device):
    serve(space, accelerator=one_device)  # On a CPU, silence is borne for much longer.
    (pod,) = space.serving_pods("smol", 1)
    name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
    space.kubectl("exec", name, "--container=engine", "--", "python3", "-c", "import os; os.kill(1, 10)")

    assert space.wait_for("smol", "EngineHung")["readyReplicas"] == 0
    space.serving_pods("smol", 1)
    assert space.lives("smol") == {(uid, "engine"): 1, (uid, "runtime"): 0}
    assert space.kubectl("logs", name, "--container=runtime").count("Warming") == 2
