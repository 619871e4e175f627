"""`make test-all` runs this on a cluster with IPv6 alone, and on a dual-stack one."""

import ipaddress

import httpx
import pytest

from testbed import node_network
from testbed.kube import eventually
from testbed.node_network import authority
from tests.support import light
from tests.support.manifests import manifest

pytestmark = [pytest.mark.matrix, pytest.mark.alone]

FAMILIES = [family.name for family in node_network.families()]
QUESTION = {"model": "smol", "messages": [{"role": "user", "content": "Is the sea salty?"}], "max_tokens": 8}


def in_each_family(addresses):
    assert [f"IPv{ipaddress.ip_address(each).version}" for each in addresses] == FAMILIES
    return addresses


def addresses_of(pod):
    return in_each_family([each["ip"] for each in pod["status"]["podIPs"]])


def get(address, port, path):
    return httpx.get(f"http://{authority(address, port)}{path}", trust_env=False).raise_for_status()


def answers(url):
    try:
        return httpx.post(f"{url}/chat/completions", json=QUESTION, trust_env=False, timeout=120).is_success
    except httpx.ConnectError:  # kube-proxy has yet to hear of the pod.
        return False


def test_the_operator_the_download_and_the_service_answer(operator, space, hub, serve):
    for address in addresses_of(*operator.pods()):
        get(address, 8080, "/healthz")
        assert "textgen_operator_leader" in get(address, 9090, "/metrics").text

    hub.flow.hold(after_bytes=light.WEIGHT_BYTES // 2)
    serve(space)
    eventually(lambda: space.status("smol").get("download"))  # The operator has asked the pod.
    for address in addresses_of(*space.pods("smol")):
        assert get(address, 9090, "/progress").json()["totalBytes"] > light.WEIGHT_BYTES
    hub.flow.release()

    for address in addresses_of(*space.serving_pods("smol", 1)):
        assert get(address, 9090, "/status").json()["state"] == "Ready"
    for address in in_each_family(space.get("services", "smol")["spec"]["clusterIPs"]):
        eventually(lambda address=address: answers(f"http://{authority(address, 80)}/v1"))
    assert answers(space.status("smol")["url"])

    space.patch("smol", generation={"defaults": {"temperature": 0.5}})
    assert space.wait_for("smol", "Serving")["history"][-1]["state"] == "Serving"

    space.patch("smol", service={"type": "NodePort"}, auth={"open": True})
    space.wait_for("smol", "Serving")
    assert space.get("services", "smol")["spec"]["ipFamilies"] == FAMILIES[:1]


@pytest.mark.parametrize("engine", ["transformers", "vllm"] if FAMILIES == ["IPv6"] else ["transformers"])
def test_a_real_engine_serves(test_cluster, space, engine):
    space.apply(manifest(engine={"name": engine, "dtype": "float32", "resources": {"requests": {"cpu": "100m"}}}))
    space.serving_pods("smol", 1, within=600)
    eventually(lambda: answers(space.status("smol")["url"]))
