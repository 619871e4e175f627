import pytest

from testbed.kube import eventually
from tests.support import light, tiny_models
from tests.support.manifests import manifest
from textgen_crds.engine import WORKER_ENGINES
from textgen_operator.observe.pods import parse_pod
from textgen_runtime.engines.accelerators import BUILDS

RESOURCES = {
    "nvidia": "nvidia.com/gpu",
    "amd": "amd.com/gpu",
    "ascend": "huawei.com/Ascend910",
    "310p": "huawei.com/Ascend310P",
}


@pytest.mark.parametrize(("kind", "level"), [("nvidia", "restricted"), ("ascend", "baseline"), ("amd", "privileged")])
def test_each_rows_pod_is_admitted_and_scheduled(cluster, hub, offer_devices, kind, level):
    offer_devices(dict.fromkeys(RESOURCES.values(), 64))
    rows = [(engine, arch) for engine, each, arch in BUILDS if each == kind]
    assert rows
    hub.add("org/tiny", tiny_models.folder("qwen2"))  # For MindFormers, inspection wants a real configuration.
    with cluster.namespace(level) as space:
        for engine, arch in rows:
            count = 1 if engine in WORKER_ENGINES else 2
            space.apply(
                manifest(
                    model={"uri": "hf://org/tiny", "endpoint": hub.endpoint},
                    accelerator={"type": kind, "arch": arch, "count": count},
                    engine={"name": engine, "image": "absent.invalid/engine", "resources": light.SMALL},
                    rollout={"maxSurge": 0, "maxUnavailable": 1},
                    podTemplate={"metadata": {"labels": {"row": f"{engine}-{arch}"}}},
                )
            )
            (pod,) = eventually(
                lambda row=f"row={engine}-{arch},textgen.dev/component=server": space.select("pods", row),
                lambda pods: pods and pods[0]["spec"].get("nodeName"),
            )
            resources = pod["spec"]["containers"][1]["resources"]
            device = RESOURCES.get(arch) or RESOURCES[kind]
            assert resources["requests"][device] == resources["limits"][device] == str(count)


def test_with_one_device_a_second_replica_says_so_and_a_rollout_still_completes(space, serve, offer_devices):
    offer_devices({"example.com/gpu": 1})
    sections = {
        "accelerator": {"type": "nvidia", "resourceName": "example.com/gpu"},
        "rollout": {"surgeWaitSeconds": 2},
    }
    serve(space, replicas=2, **sections)
    status = eventually(lambda: space.status("smol"), lambda now: now.get("phase") == "Degraded")
    assert "waiting for a free example.com/gpu" in status["message"]

    serve(space, replicas=1, **sections)
    (old,) = space.serving_pods("smol", 1)
    serve(space, replicas=1, engine={"maxModelLen": 512}, **sections)
    (new,) = space.serving_pods("smol", 1)
    assert new["metadata"]["uid"] != old["metadata"]["uid"]
    assert "MakingRoom" in {event["reason"] for event in space.events("smol")}


def test_a_pod_that_the_node_refuses_is_replaced_and_then_misleads_no_one(space, serve, one_device, offer_devices):
    serve(space, replicas=2, accelerator=one_device)
    space.wait_for("smol", "WaitingForDevice")
    (name,) = (pod["metadata"]["name"] for pod in space.pods("smol") if "nodeName" not in pod["spec"])
    # As a scheduler does that counts a device of which the kubelet has not heard yet.
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "node1"}}
    space.kubectl("create", "--filename=-", document=binding)
    eventually(lambda: space.get("pods", name)["status"]["phase"], "Failed".__eq__)
    assert parse_pod(space.get("pods", name)).ending.was_refused

    offer_devices({one_device["resourceName"]: 2})
    space.serving_pods("smol", 2)
    space.patch("smol", replicas=0)
    eventually(lambda: space.unended_pods("textgen.dev/component=server"), lambda left: not left)
    space.wait_for("smol", "ScaledToZero", within=20)
    assert space.get("pods", name)
