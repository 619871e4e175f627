"""Autoscaling, sleep and routers. The cluster has no Prometheus and no metrics server."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import openai
import pytest
import yaml

from testbed import machine
from testbed.kube import condition, eventually, kill_container
from testbed.node_network import authority
from tests.support import light
from tests.support.load import no_request_fails
from tests.support.manifests import CHECKOUT, manifest

KEYS = {"apiKeysSecretRef": {"name": "keys"}}
KEY = "the-key"
QUESTION = [{"role": "user", "content": "Is the sea salty?"}]


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


def pods_of(space, component):
    """With those that are stopping."""
    return space.unended_pods(f"textgen.dev/service=smol,textgen.dev/component={component}")


def entrance(space):
    return space.get("services", "smol")["spec"]["selector"]["textgen.dev/component"]


def wanted(space):
    return space.get("deployments", "smol")["spec"]["replicas"]


def reasons(space):
    return [event["reason"] for event in space.events("smol")]


def asleep(space, within=300):
    eventually(
        lambda: (space.status("smol").get("phase"), names(pods_of(space, "server"))),
        lambda seen: seen == ("Idle", set()),
        within=within,
    )
    return space.status("smol")


def client_of(url, key=KEY):
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=400)


def wake_with_twenty(space, ask):
    """Returns the answers, once it has seen that a wrong key woke nothing, and these one pod."""
    with space.api_url("smol") as url, client_of(url) as client, ThreadPoolExecutor(20) as pool:
        before = space.get("deployments", "smol")["metadata"]["generation"]
        with client_of(url, "wrong") as other, pytest.raises(openai.AuthenticationError):
            other.chat.completions.create(model="smol", messages=QUESTION)
        assert [model.id for model in client.models.list()] == ["smol"]
        for router in pods_of(space, "router"):
            demand = eventually(partial(space.get, "pods", f"{router['metadata']['name']}:9090/proxy/status"))
            assert (demand["held"], demand["idleSeconds"]) == (0, None)
        assert (space.status("smol")["phase"], wanted(space)) == ("Idle", 0)

        began = time.monotonic()
        asking = [pool.submit(ask, client) for _ in range(20)]
        eventually(lambda: wanted(space))
        print(f"the Deployment has a replica after {time.monotonic() - began:.2f} s")
        (pod,) = eventually(lambda: space.pods("smol"))
        asked_for_after = time.monotonic() - began
        answers = [each.result() for each in asking]
        print(f"the pod is there after {asked_for_after:.2f} s, and all answers after {time.monotonic() - began:.1f} s")
        assert names(space.pods("smol")) == names([pod])
        assert space.get("deployments", "smol")["metadata"]["generation"] == before + 1
    return answers, asked_for_after


def test_a_sleeping_service_is_woken_once_and_an_hpa_does_not_fight(space, serve, one_device):
    space.set_secret("keys", first=KEY)
    serve(space, accelerator=one_device, auth=KEYS, autoscaling={"zeroAfterSeconds": 10})
    autoscaler = yaml.safe_load((CHECKOUT / "examples/hpa.yaml").read_text())
    space.apply(autoscaler | {"spec": autoscaler["spec"] | {"minReplicas": 1}})
    status = asleep(space)
    assert (status["phase"], status["ready"], condition(status, "Ready")["status"]) == ("Idle", "0/0", "True")
    assert "each wake downloads the model's 8" in status["message"]
    eventually(lambda: space.kubectl("get", "hpa/smol", "-o=jsonpath={.status.conditions}"))

    def ask(client):
        return client.chat.completions.create(model="smol", messages=QUESTION, max_tokens=3).choices[0].message.content

    answers, _ = wake_with_twenty(space, ask)
    assert answers == [" word" * 3] * 20
    assert space.get("textgenservices", "smol")["metadata"]["generation"] == 1
    assert "Outage" not in reasons(space)


@pytest.mark.matrix
@pytest.mark.alone
def test_a_real_engine_wakes_for_twenty_constrained_requests(space):
    space.set_secret("keys", first=KEY)
    space.apply(manifest(auth=KEYS, engine={"dtype": machine.quickest_dtype()}, autoscaling={"zeroAfterSeconds": 5}))
    asleep(space, within=600)
    schema = {"type": "object", "properties": {"salty": {"type": "boolean"}}, "required": ["salty"]}
    form = {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": schema | {"additionalProperties": False}},
    }

    def ask(client):
        reply = client.chat.completions.create(model="smol", messages=QUESTION, response_format=form, max_tokens=40)
        return json.loads(reply.choices[0].message.content)

    answers, asked_for_after = wake_with_twenty(space, ask)
    assert all(answer in ({"salty": True}, {"salty": False}) for answer in answers)
    assert asked_for_after < 2


@pytest.mark.matrix
def test_a_request_that_comes_as_the_last_pod_goes_is_answered_and_one_that_cannot_be_is_told_why(
    space, serve, one_device, offer_devices
):
    serve(space, accelerator=one_device, autoscaling={"zeroAfterSeconds": 3})
    with space.api_url("smol") as url, client_of(url) as client:
        space.wait_for("smol", "Idle")
        assert pods_of(space, "server"), "it should still be draining"
        chunks = client.chat.completions.create(model="smol", messages=QUESTION, max_tokens=3, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == " word" * 3

        asleep(space)
        offer_devices({one_device["resourceName"]: 0})
        with pytest.raises(openai.InternalServerError, match="WaitingForDevice") as refusal:
            client.chat.completions.create(model="smol", messages=QUESTION)
        assert refusal.value.status_code == 503

        offer_devices({one_device["resourceName"]: 1})
        asleep(space)
        assert client.chat.completions.create(model="smol", messages=QUESTION, max_tokens=1).choices


@pytest.mark.matrix
def test_neither_a_change_that_waits_for_the_device_nor_a_crashing_pod_keeps_it_awake(space, serve, one_device):
    careful = {"accelerator": one_device, "rollout": {"maxUnavailable": 0}}
    serve(space, **careful)
    space.serving_pods("smol", 1)
    serve(space, **careful, engine={"maxModelLen": 512})
    space.wait_for("smol", "WaitingForDevice")
    space.patch("smol", autoscaling={"zeroAfterSeconds": 3})
    assert [entry["state"] for entry in asleep(space)["history"]] == ["Previous", "Serving"]

    def install_engine(**changed):
        space.kubectl("apply", "--server-side", "--filename=-", document=light.engine_config_map() | changed)

    with space.api_url("smol") as url, client_of(url) as client:
        install_engine(binaryData={"engine.zip": ""})
        with pytest.raises(openai.InternalServerError, match=r"EngineCrashed|WrongImage"):
            client.chat.completions.create(model="smol", messages=QUESTION)
        assert "its pods were failing with" in space.wait_for("smol", "AsleepAfterFailure")["message"]
        eventually(lambda: pods_of(space, "server"), lambda pods: not pods)

        install_engine()
        assert client.chat.completions.create(model="smol", messages=QUESTION, max_tokens=1).choices


@pytest.mark.matrix
def test_a_step_in_load_scales_from_one_to_three_and_back(space, serve):
    serve(space, autoscaling={"maxReplicas": 3, "targetConcurrency": 2, "scaleDownSeconds": 10})
    space.serving_pods("smol", 1)
    with no_request_fails(space, clients=1):
        with no_request_fails(space, clients=8):
            began = time.monotonic()
            eventually(lambda: wanted(space), lambda replicas: replicas == 3, within=60)  # It takes seconds.
            print(f"three are asked for after {time.monotonic() - began:.1f} s")
            space.serving_pods("smol", 3)
        space.serving_pods("smol", 1)
        eventually(lambda: pods_of(space, "server"), lambda pods: len(pods) == 1)
    made = {event["involvedObject"]["name"] for event in space.select("events") if event["reason"] == "Scheduled"}
    assert len([name for name in made if not name.startswith(("smol-inspect-", "smol-pull-"))]) == 3
    assert not pods_of(space, "router")


@pytest.mark.matrix
def test_routing_is_switched_on_and_off_with_no_request_lost(space, serve):
    serve(space)
    space.serving_pods("smol", 1)
    lives = space.lives("smol")

    def relayed():
        statuses = (space.get("pods", f"{name}:9090/proxy/status") for name in names(pods_of(space, "router")))
        return any(status and status["relaying"] for status in statuses)

    with no_request_fails(space, clients=4):
        space.patch("smol", routing={})
        eventually(relayed)
        assert entrance(space) == "router"
        space.patch("smol", routing=None)
        eventually(lambda: pods_of(space, "router"), lambda pods: not pods)
    assert (entrance(space), space.lives("smol")) == ("server", lives)
    kinds = "deployments,services,configmaps,poddisruptionbudgets"
    eventually(lambda: space.kubectl("get", kinds, "-o=name"), lambda left: "smol-textgen-" not in left)


@pytest.mark.matrix
@pytest.mark.alone
def test_killing_a_router_or_the_operator_fails_no_request_on_the_other_router(test_cluster, operator, space, serve):
    serve(space, routing={}, autoscaling={"maxReplicas": 2, "targetConcurrency": 1, "scaleDownSeconds": 3600})
    space.serving_pods("smol", 1)
    doomed, other = eventually(
        lambda: [pod for pod in pods_of(space, "router") if condition(pod["status"], "Ready").get("status") == "True"],
        lambda ready: len(ready) == 2,
    )
    url = f"http://{authority(other['status']['podIP'], 8000)}"
    with no_request_fails(space, clients=4, url=f"{url}/v1"):
        space.serving_pods("smol", 2)
        lives = space.lives("smol")
        kill_container(doomed, "runtime")
        with operator.killed():
            space.kubectl("delete", "pod", doomed["metadata"]["name"], "--now")
    assert httpx.get(f"{url}/health", trust_env=False).is_success

    # The operator that came back has seen no load, and keeps what the last one decided.
    eventually(operator.leader)
    space.patch("smol", limits={"maxQueue": 7})
    space.serving_pods("smol", 2)
    assert space.lives("smol") == lives
