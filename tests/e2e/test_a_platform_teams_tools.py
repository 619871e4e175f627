"""Helm's wait, which reads health as Flux does, labels for cost allocation, and a service's exposure."""

import json
import subprocess

import httpx
import pytest

from testbed import node_config
from testbed.kube import condition, eventually
from testbed.node_network import authority
from tests.support import light
from tests.support.manifests import manifest

KINDS = "deployments,services,configmaps,controllerrevisions,pods"


@pytest.fixture
def helm_wait(space, tmp_path):
    """Installs or upgrades a chart that holds one resource."""
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: model, version: 1.0.0}")

    def install(document, seconds=300):
        (tmp_path / "templates/service.yaml").write_text(json.dumps(document))
        options = (f"--namespace={space.name}", "--wait", f"--timeout={seconds}s")
        command = space.target.helm("upgrade", "--install", "model", tmp_path, *options)
        return subprocess.run(command, capture_output=True, text=True)

    return install


def carrying(space, selector):
    found = json.loads(space.kubectl("get", KINDS, f"--selector={selector}", "--output=json"))["items"]
    return {each["kind"]: each["metadata"].get("annotations", {}).get("example.com/owner") for each in found}


def test_helm_waits_until_it_serves_and_labels_come_and_go_with_no_restart(space, hub, helm_wait):
    space.kubectl("apply", "--server-side", "--filename=-", document=light.engine_config_map())
    assert (done := helm_wait(light.service(hub))).returncode == 0, done.stderr
    assert space.status("smol")["ready"] == "1/1"
    assert "textgenservice.textgen.dev/smol" in space.kubectl("get", "all")
    eventually(lambda: space.select("pods"), lambda pods: len(pods) == 1)
    lives = space.lives("smol")

    metadata = {"labels": {"cost-centre": "4711"}, "annotations": {"example.com/owner": "$(search) 团队"}}
    assert helm_wait(light.service(hub, childMetadata=metadata)).returncode == 0
    kinds = ("Deployment", "Service", "ConfigMap", "ControllerRevision", "Pod")
    assert carrying(space, "cost-centre=4711") == dict.fromkeys(kinds, "$(search) 团队")

    assert helm_wait(light.service(hub)).returncode == 0
    assert carrying(space, "cost-centre") == {}
    assert carrying(space, "textgen.dev/service") == dict.fromkeys(kinds)
    assert space.lives("smol") == lives
    assert (done := helm_wait(light.service(hub, replicas=0))).returncode == 0, done.stderr


def test_helm_fails_on_a_service_that_cannot_serve(space, helm_wait):
    done = helm_wait(manifest(service={"type": "LoadBalancer"}), seconds=15)
    assert (done.returncode, "auth.open" in done.stderr) == (1, True), done.stderr
    assert space.get("services", "smol")["spec"]["type"] == "ClusterIP"


def test_a_resource_that_no_operator_has_seen_is_behind_its_spec(space):
    created = json.loads(space.kubectl("create", "--filename=-", "--output=json", document=manifest(replicas=0)))
    assert created["status"] == {"observedGeneration": -1}


@pytest.mark.matrix
def test_an_exposed_service_keeps_its_keys_until_it_is_opened_on_purpose(space, serve):
    space.set_secret("keys", one="a-key")
    serve(space, service={"type": "NodePort"}, auth={"apiKeysSecretRef": {"name": "keys"}})
    space.serving_pods("smol", 1)
    (port,) = space.get("services", "smol")["spec"]["ports"]

    def status_code():
        try:
            url = f"http://{authority(node_config.ADDRESS, port['nodePort'])}/v1/models"
            return httpx.get(url, trust_env=False).status_code
        except httpx.TransportError:
            return None

    lives = space.lives("smol")
    serve(space, service={"type": "NodePort"})
    assert "the keys stay in force" in space.wait_for("smol", "InvalidSpec")["message"]
    assert (eventually(status_code), space.lives("smol")) == (401, lives)

    serve(space, service={"type": "NodePort"}, auth={"open": True})
    space.serving_pods("smol", 1)
    eventually(status_code, lambda code: code == 200)
    assert condition(space.status("smol"), "Unprotected") == {}
