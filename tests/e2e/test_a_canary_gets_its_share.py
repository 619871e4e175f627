"""Each revision has a token limit of its own, so a reply's length shows whether its header tells the truth."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from testbed.kube import eventually
from tests.support import light
from tests.support.load import no_request_fails

SECOND = {"uri": f"hf://{light.MODELS[1]}"}
CANARY = {"canary": {"weight": 20}}


def limit(tokens):
    return {"defaults": {"maxTokens": tokens}}


def sides(space, conversations, *later_turns):
    """Returns, for each conversation, the revision that answered and how many tokens it wrote."""

    def ask(number):
        messages = [{"role": "user", "content": f"Question {number}"}, *later_turns]
        reply = http.post("chat/completions", json={"messages": messages}).raise_for_status()
        return int(reply.headers["x-textgen-revision"]), reply.json()["usage"]["completion_tokens"]

    with (
        space.api_url("smol") as url,
        httpx.Client(base_url=url, timeout=60, trust_env=False) as http,
        ThreadPoolExecutor(16) as pool,
    ):
        # kube-proxy may not have heard yet that the Service selects the routers.
        eventually(lambda: "x-textgen-revision" in httpx.get(f"{url}/models", timeout=60, trust_env=False).headers)
        return list(pool.map(ask, range(conversations)))


def until_the_canary_is_gone(space):
    space.wait_for("smol", "Serving")
    eventually(lambda: space.select("pods", "textgen.dev/component=canary"), lambda left: not left)
    assert not space.get("deployments", "smol-textgen-canary")
    assert not space.get("services", "smol-textgen-canary")


def history(space):
    return [entry["state"] for entry in space.status("smol")["history"]]


def test_a_canary_gets_a_fifth_of_the_conversations_and_is_promoted_with_no_loss(space, serve):
    serve(space, generation=limit(1), routing={})
    space.serving_pods("smol", 1)
    serve(space, generation=limit(2), routing={}, model=SECOND, rollout=CANARY)
    assert space.wait_for("smol", "Canary")["canary"] == {"revision": 2, "weight": 20, "ready": "1/1"}

    first = sides(space, 1000)
    print(f"the canary got {first.count((2, 2))} of 1000 conversations")
    assert set(first) == {(1, 1), (2, 2)}
    assert 150 <= first.count((2, 2)) <= 250
    later = ({"role": "assistant", "content": "word"}, {"role": "user", "content": "And then?"})
    assert sides(space, 100, *later) == first[:100]

    with no_request_fails(space, clients=4):
        serve(space, generation=limit(2), routing={}, model=SECOND)
        until_the_canary_is_gone(space)
    assert (set(sides(space, 50)), history(space)) == ({(2, 2)}, ["Previous", "Serving"])


@pytest.mark.matrix
def test_a_canary_of_settings_brings_its_routers_and_is_dropped_with_no_loss(space, serve):
    serve(space, generation=limit(1))
    space.serving_pods("smol", 1)
    lives = space.lives("smol")

    with no_request_fails(space, clients=4):
        serve(space, generation=limit(2), rollout=CANARY)
        space.wait_for("smol", "Canary")
        before = sides(space, 100)
        assert set(before) == {(1, 1), (2, 2)}
        labelled = {
            number: [pod["metadata"]["labels"]["textgen.dev/component"] for pod in pods]
            for number in (1, 2)
            if (pods := space.select("pods", f"textgen.dev/revision={number}"))
        }
        assert labelled == {1: ["server"], 2: ["canary"]}

        serve(space, generation=limit(2), rollout={"canary": {"weight": 60}})
        space.wait_for("smol", "Canary")
        moves = {(old[0], new[0]) for old, new in zip(before, sides(space, 100), strict=True)}
        assert moves == {(1, 1), (1, 2), (2, 2)}

        serve(space, generation=limit(1))
        until_the_canary_is_gone(space)
        eventually(lambda: space.select("pods", "textgen.dev/component=router"), lambda left: not left)
    assert (space.lives("smol"), history(space)) == (lives, ["Serving", "Previous"])


@pytest.mark.matrix
def test_a_failing_canary_gets_nothing_and_a_sound_one_is_promoted_with_no_device_to_spare(space, serve, offer_devices):
    resource = f"example.com/{space.name}"
    offer_devices({resource: 2})
    common = {"accelerator": {"type": "nvidia", "resourceName": resource}, "routing": {}}
    serve(space, generation=limit(1), **common)
    space.serving_pods("smol", 1)

    with no_request_fails(space, clients=4):
        serve(space, engine={"extraArgs": ["--crash"]}, rollout={"canary": {"weight": 100}}, **common)
        status = space.wait_for("smol", "EngineCrashed")
        assert (status["phase"], status["canary"]["weight"], set(sides(space, 20))) == ("Degraded", 0, {(1, 1)})

        serve(space, generation=limit(2), model=SECOND, rollout=CANARY, **common)
        space.wait_for("smol", "Canary")
        serve(space, generation=limit(2), model=SECOND, rollout={"surgeWaitSeconds": 1}, **common)
        until_the_canary_is_gone(space)
    assert set(sides(space, 20)) == {(3, 2)}
    assert "Outage" not in {event["reason"] for event in space.events("smol")}
