import pytest

from testbed import base_image
from testbed.kube import eventually
from tests.support.manifests import manifest

SMALL = {"requests": {"cpu": "10m", "memory": "64Mi"}}


def test_a_model_that_does_not_exist_fails_within_a_minute_and_recovers_when_mended(space):
    space.apply(manifest(model={"uri": "hf://nobody/no-such-model"}, replicas=0))
    status = space.wait_for("smol", "ModelNotFound", within=60)
    assert status["phase"] == "Failed"
    assert "nobody/no-such-model" in status["message"]
    assert status["message"] in space.kubectl("get", "tgs")
    space.wait_for_events("smol", "ModelNotFound")
    assert {event["type"] for event in space.events("smol") if event["reason"] == "ModelNotFound"} == {"Warning"}
    assert "ModelNotFound" in space.kubectl("describe", "tgs", "smol").partition("Events:")[2]
    assert space.get("deployments", "smol") is None

    space.apply(manifest(replicas=0))
    space.wait_for("smol", "ScaledToZero")


def test_a_missing_credentials_secret_is_named_and_may_come_later(space):
    space.apply(manifest(model={"credentialsSecretRef": {"name": "hub-token"}}, replicas=0))
    assert "hub-token" in space.wait_for("smol", "ContainerConfigError")["message"]
    space.set_secret("hub-token", UNUSED="1")
    space.wait_for("smol", "ScaledToZero")


def test_an_image_that_cannot_be_pulled_is_named(space):
    space.apply(manifest(runtime={"image": "absent.invalid/textgen:1"}))
    assert "absent.invalid/textgen:1" in space.wait_for("smol", "ImagePullFailed")["message"]


def test_a_quota_that_refuses_the_inspection_is_named(space):
    space.kubectl("create", "quota", "no-pods", "--hard=pods=0")
    eventually(lambda: space.get("resourcequotas", "no-pods")["status"])
    space.apply(manifest())
    assert "no-pods" in space.wait_for("smol", "PodRejected")["message"]


def test_a_quota_and_a_limit_range_each_get_their_own_remedy_which_works(space):
    space.kubectl("create", "quota", "cores", "--hard=limits.cpu=8")
    eventually(lambda: space.get("resourcequotas", "cores")["status"])
    space.apply(manifest(replicas=0))
    assert "needs limits.cpu on every container" in space.wait_for("smol", "PodRejected")["message"]

    limits = {"limits": [{"type": "Container", "max": {"memory": "1Gi"}}]}
    space.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "small"}, "spec": limits})
    small = {"requests": {"cpu": "10m"}, "limits": {"cpu": "1"}}
    sections = {
        "accelerator": {"type": "nvidia", "resourceName": "example.com/absent"},
        "engine": {"resources": small | {"limits": {"cpu": "1", "memory": "1Gi"}}},
        "podTemplate": {"spec": {"initContainers": [{"name": "fetch", "resources": small}]}},
    }
    space.apply(manifest(runtime={"resources": small}, **sections))
    assert "keep memory within the namespace's LimitRange" in space.wait_for("smol", "PodRejected")["message"]

    space.apply(manifest(runtime=sections["engine"], **sections))
    space.wait_for("smol", "WaitingForDevice")


def test_a_scheduling_gate_is_named(space):
    space.apply(manifest(podTemplate={"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}))
    assert "kueue.x-k8s.io/admission" in space.wait_for("smol", "SchedulingGated")["message"]


def test_a_pod_security_level_that_refuses_the_pod_is_named(space):
    space.apply(manifest(accelerator={"type": "amd"}))
    assert "seccompProfile" in space.wait_for("smol", "PodRejected")["message"]


def test_a_child_that_the_api_server_refuses_is_named(space):
    space.apply(manifest(service={"annotations": {"not a key": "x"}}))
    assert "not a key" in space.wait_for("smol", "ChildRejected")["message"]


def test_an_engine_that_dies_is_quoted(space):
    if not space.target.is_test_cluster:
        pytest.skip("needs the test cluster's image of plain Python")
    space.apply(manifest(engine={"image": base_image.SLEEPER, "resources": SMALL}))
    status = space.wait_for("smol", "WrongImage")
    assert status["phase"] == "Failed"
    assert "No module named 'vllm'" in status["message"]


def test_a_spec_that_only_the_operator_can_refuse_is_named(space):
    space.apply(manifest(engine={"extraArgs": ["--hos=0.0.0.0"]}))
    assert "--hos would set --host" in space.wait_for("smol", "InvalidSpec")["message"]


def test_a_typo_in_the_pod_template_is_named(space):
    space.apply(manifest(podTemplate={"spec": {"containers": [{"name": "engine", "workingDirectory": "/tmp"}]}}))
    assert "workingDirectory" in space.wait_for("smol", "ChildRejected")["message"]


def test_an_engine_that_runs_out_of_memory_says_so(space, serve):
    serve(space, engine={"resources": {"requests": {"cpu": "10m"}, "limits": {"memory": "16Mi"}}})
    assert "engine.resources" in space.wait_for("smol", "OutOfMemory")["message"]


def test_a_failed_probe_keeps_the_pod_out_of_the_service(space, serve):
    serve(space, warmup={"probes": [{"name": "capital", "prompt": "Capital of France?", "expectRegex": "Paris"}]})
    status = space.wait_for("smol", "ProbeFailed")
    assert (status["phase"], status["readyReplicas"], "capital" in status["message"]) == ("Failed", 0, True)
