"""Replicas of two pods, on the scripted engine. Both ranks run on the one node."""

import json
import time
from pathlib import Path

import httpx
import pytest

from testbed.kube import condition, eventually, kill_container
from tests.support import light
from tests.support.load import no_request_fails

PAIR = {"type": "cpu", "nodes": 2}
OF_GROUPS = "textgen.dev/group"
ASKING = {"model": "smol", "messages": [{"role": "user", "content": "Go on."}]}


def follower_of(space, leader):
    return space.get("pods", f"{leader['metadata']['labels'][OF_GROUPS]}-1")


def groups_with_objects(space):
    kinds = ("pods", "statefulsets", "services", "networkpolicies", "controllerrevisions")
    return {each["metadata"]["labels"][OF_GROUPS] for kind in kinds for each in space.select(kind, OF_GROUPS)}


def only_groups_of(space, leaders):
    wanted = {pod["metadata"]["labels"].get(OF_GROUPS) for pod in leaders} - {None}
    eventually(lambda: groups_with_objects(space), wanted.__eq__)


def seconds_until_an_open_request_fails(url, harm):
    request = ASKING | {"stream": True, "max_tokens": 2000}
    with httpx.stream("POST", f"{url}/chat/completions", json=request, trust_env=False, timeout=60) as reply:
        events = (line.removeprefix("data: ") for line in reply.iter_lines() if line.startswith("data: {"))
        next(events)
        harm()
        began = time.monotonic()
        *_, last = events
    assert "rank 1" in json.loads(last)["error"]["message"]
    return time.monotonic() - began


def comes_back_warm(space, url):
    (leader,) = space.serving_pods("smol", 1)
    with space.api_url("smol"):
        reply = httpx.post(f"{url}/chat/completions", json=ASKING | {"max_tokens": 2}, trust_env=False, timeout=30)
    assert reply.json()["choices"][0]["message"]["content"] == " word word"
    return leader


def told(space, words):
    eventually(lambda: [each["message"] for each in space.events("smol")], lambda all_: words in str(all_))


def test_a_followers_death_ends_open_requests_and_the_group_comes_back_warm(space, serve):
    serve(space, accelerator=PAIR)
    (leader,) = space.serving_pods("smol", 1)
    follower = follower_of(space, leader)
    (tmp,) = Path("/var/lib/kubelet/pods", leader["metadata"]["uid"]).glob("volumes/*/engine-tmp")
    (tmp / "held").touch()  # or the group might be back before the operator has looked

    with space.api_url("smol") as url:
        seconds = seconds_until_an_open_request_fails(url, lambda: kill_container(follower, "engine"))
        print(f"the request failed after {seconds:.1f} s")
        assert seconds < 10
        told(space, f"rank 1 of group {leader['metadata']['labels'][OF_GROUPS]}")
        (tmp / "held").unlink()
        assert comes_back_warm(space, url)["metadata"]["uid"] == leader["metadata"]["uid"]
    assert space.kubectl("logs", leader["metadata"]["name"], "--container=runtime").count("Warming") == 2

    space.kubectl("delete", "tgs", "smol")
    only_groups_of(space, [])


@pytest.mark.matrix
def test_a_deleted_pod_of_one_group_costs_no_request_and_no_second_group_may_go(space, serve):
    serve(space, accelerator=PAIR, replicas=2)
    first, second = space.serving_pods("smol", 2)

    def evict(pod):
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{space.name}/pods/{name}/eviction"
        return space.try_kubectl("create", f"--raw={path}", "--filename=-", document=eviction)

    with no_request_fails(space):
        for going, staying in ((follower_of(space, first), follower_of(space, second)), (second, first)):
            eventually(lambda: space.get("poddisruptionbudgets", "smol-textgen")["status"]["disruptionsAllowed"])
            assert evict(going).returncode == 0
            assert "disruption budget" in evict(staying).stderr
            told(space, f"of group {going['metadata']['labels'][OF_GROUPS]} is stopping")
            space.serving_pods("smol", 2)
            assert space.get("pods", going["metadata"]["name"])["metadata"]["uid"] != going["metadata"]["uid"]


@pytest.mark.matrix
def test_a_rollout_of_two_groups_under_load_loses_no_request(space, serve):
    serve(space, accelerator=PAIR, replicas=2)
    old = space.serving_pods("smol", 2)

    with no_request_fails(space, clients=4):
        serve(space, accelerator=PAIR, replicas=2, model={"uri": f"hf://{light.MODELS[1]}"})
        new = space.serving_pods("smol", 2, within=600)
        only_groups_of(space, new)
    assert {pod["metadata"]["name"] for pod in old}.isdisjoint(pod["metadata"]["name"] for pod in new)


@pytest.mark.matrix
def test_a_change_from_one_node_to_two_and_back_loses_no_request(space, serve):
    serve(space)
    space.serving_pods("smol", 1)

    with no_request_fails(space):
        for nodes in (2, 1):
            serve(space, accelerator=PAIR | {"nodes": nodes})
            only_groups_of(space, space.serving_pods("smol", 1, within=400))
            eventually(lambda: len(space.select("pods", "textgen.dev/template")), nodes.__eq__)


@pytest.mark.matrix
def test_a_group_sleeps_is_woken_and_gets_a_canary_that_is_promoted(space, serve):
    serve(space, accelerator=PAIR, autoscaling={"zeroAfterSeconds": 3})
    space.wait_for("smol", "Idle")
    only_groups_of(space, [])

    with space.api_url("smol") as url:

        def revision_that_answers():
            reply = httpx.post(f"{url}/chat/completions", json=ASKING | {"max_tokens": 1}, trust_env=False, timeout=300)
            return reply.raise_for_status().headers["x-textgen-revision"]

        assert revision_that_answers() == "1"
        changed = {"accelerator": PAIR, "routing": {}, "model": {"uri": f"hf://{light.MODELS[1]}"}}
        serve(space, **changed, rollout={"canary": {"weight": 100}})
        assert space.wait_for("smol", "Canary")["canary"] == {"revision": 2, "weight": 100, "ready": "1/1"}
        eventually(revision_that_answers, "2".__eq__)

    with no_request_fails(space):
        serve(space, **changed)
        only_groups_of(space, space.serving_pods("smol", 1))


@pytest.mark.matrix
def test_two_services_that_each_need_all_devices_do_not_deadlock(space, hub, offer_devices):
    """A scheduling gate lets each get half, which otherwise takes a race."""
    device, rivals = f"example.com/{space.name}", ("left", "right")
    offer_devices({device: 2})
    space.kubectl("apply", "--server-side", "--filename=-", document=light.engine_config_map())
    for name in rivals:
        accelerator = {"type": "nvidia", "resourceName": device, "nodes": 2}
        gated = {"schedulingGates": [{"name": "example.com/test"}]}
        space.apply(light.service(hub, name=name, accelerator=accelerator, pod=gated))

    def ranks():
        return space.select("pods", OF_GROUPS)

    def let_go(pods):
        for pod in (pod for pod in pods if pod["spec"].get("schedulingGates")):
            space.try_kubectl("patch", "pod", pod["metadata"]["name"], '--patch={"spec": {"schedulingGates": null}}')

    def placed():
        return sorted(pod["metadata"]["labels"]["textgen.dev/service"] for pod in ranks() if "nodeName" in pod["spec"])

    def reasons():
        let_go(ranks())
        return {condition(space.status(name), "Ready").get("reason"): name for name in rivals}

    let_go(pod for pod in eventually(ranks, lambda pods: len(pods) == 4) if pod["metadata"]["name"][-1] == "0")
    eventually(placed, list(rivals).__eq__)

    began = time.monotonic()
    outcome = eventually(reasons, lambda now: now.keys() == {"Serving", "WaitingForDevice"}, within=400)
    print(f"one serves {time.monotonic() - began:.0f} s after each had half")
    space.patch(outcome["Serving"], replicas=0)
    eventually(reasons, lambda now: now.get("Serving") == outcome["WaitingForDevice"], within=400)


@pytest.mark.matrix
def test_a_count_that_no_node_has_says_so(space, serve, one_device):
    serve(space, accelerator=one_device | {"count": 2})
    status = space.wait_for("smol", "TooFewDevices")
    assert "accelerator.count is 2, but no node has more than 1" in status["message"]
