import hashlib
import re

import aiohttp
import pytest

from tests.support.background import run, until
from tests.support.front import CHAT, HELLO, error_of
from tests.support.gateway import bearer
from textgen_cli.batch.sender import Sender
from textgen_cli.endpoint import Endpoint
from textgen_runtime.protocol.gateway import PROOF_HEADER, key_proof
from textgen_runtime.router.gateway import access

RED, BLUE = "key-of-team-red", "key-of-team-blue"


@pytest.fixture
def red(space):
    return space.service("red", RED)


@pytest.fixture
def blue(space):
    return space.service("blue", BLUE)


def told(gateway, name, headers):
    """All that a caller can see of asking for this name in each way, with the name and the request's id taken out."""
    replies = [
        gateway.chat(headers, model=name),
        gateway.chat(headers, model=f"{name}@preset"),
        gateway.api.post("/v1/messages", headers=headers, json={"model": name}),
        gateway.api.get(f"/v1/models/{name}", headers=headers),
        gateway.api.get(f"/services/{name}/health", headers=headers),
    ]
    return [(each.status_code, sorted(each.headers), each.text.replace(f"'{name}", "'")) for each in replies]


def test_a_key_lists_and_reaches_its_own_and_goes_nowhere_else(space, red, blue):
    public = space.service("public")
    gateway = space.gateway(red, blue, public)
    assert [gateway.models(key) for key in (RED, BLUE, "wrong", None)] == [
        ["red", "public"],
        ["blue", "public"],
        ["public"],
        ["public"],
    ]
    for headers in (bearer(RED), {"x-api-key": RED, "authorization": "Bearer placeholder"}):
        statuses = [gateway.chat(headers, model=model).status_code for model in ("red", "blue", "public")]
        assert statuses == [200, 404, 200]
    assert [RED.encode() in each.received for each in (red, blue, public)] == [True, False, False]
    assert b"POST" not in blue.received


@pytest.mark.parametrize(
    ("key", "blue_is_up", "status"),
    [(RED, True, 404), (RED, False, 404), ("wrong", True, 401), ("wrong", False, 503), (None, True, 401)],
)
def test_anothers_model_is_like_one_that_does_not_exist(space, red, blue, key, blue_is_up, status):
    gateway, headers = space.gateway(red, blue), key and bearer(key)
    if not blue_is_up:
        blue.pods.clear()
    theirs = told(gateway, "blue", headers)
    assert theirs == told(gateway, "none", headers)
    assert {each[0] for each in theirs} == {status}
    assert "blue" not in str(theirs)


def test_a_request_with_no_model_goes_to_the_keys_only_service(space, red, blue):
    gateway = space.gateway(red, blue)
    assert [gateway.chat(bearer(key)).json()["model"] for key in (RED, BLUE)] == ["red", "blue"]
    assert (gateway.models("wrong"), gateway.models(), gateway.chat(bearer("wrong")).status_code) == (401, 401, 401)


def test_a_batch_can_tell_that_its_service_is_up(space, red):
    """Or one row that always fails would be taken for an outage, and end the batch."""
    endpoint = Endpoint(f"{space.gateway(red).url}/services/red", RED)

    async def is_up():
        async with aiohttp.ClientSession() as session:
            return await Sender(session, endpoint, print)._service_is_up()

    assert (endpoint.presets(), run(is_up())) == ([], True)


def test_a_proof_opens_only_the_list_of_the_service_that_it_is_for(space, red):
    sibling = space.service("sibling", RED)
    space.gateway(red).models(RED)
    (proof,) = re.findall(rf"{PROOF_HEADER}: (\w+)", red.received.decode())
    assert proof.encode() == key_proof(hashlib.sha256(RED.encode()).digest(), "team/red")
    own, other, headers = red.pods[0].api, sibling.pods[0].api, {PROOF_HEADER: proof}
    assert own.get("/v1/models", headers=headers).status_code == 200
    assert other.get("/v1/models", headers=headers).status_code == 401
    assert own.post(CHAT, headers=headers, json={"messages": HELLO}).status_code == 401
    assert own.get("/v1/models", headers=bearer(proof)).status_code == 401


def test_a_rotated_key_is_followed(space, red, blue):
    gateway, (pod,) = space.gateway(red, blue), red.pods
    assert gateway.chat(bearer(RED), model="red").status_code == 200
    assert gateway.chat(bearer("next"), model="red").status_code == 401
    assert pod.status()["unknownKeys"] == 1  # which has the operator hurry the Secret to the pod
    red.secret.write(renewed="next")
    pod.until_status(keyNames=["renewed"])
    assert told(gateway, "red", bearer(RED)) == told(gateway, "none", bearer(RED))
    until(lambda: gateway.models("next") == ["red"])
    assert gateway.models(RED) == 401


@pytest.mark.matrix
def test_a_service_that_hangs_holds_up_one_list_and_no_more(space, red, blue, monkeypatch):
    gateway = space.gateway(red, blue)
    assert gateway.models(BLUE) == ["blue"]
    blue.hangs = True
    monkeypatch.setattr(access, "_TIMEOUT_SECONDS", 3600)
    monkeypatch.setattr(access, "PATIENCE_SECONDS", 3)
    assert gateway.models(RED) == ["red"]
    monkeypatch.setattr(access, "PATIENCE_SECONDS", 3600)
    assert (gateway.models(RED), gateway.models(BLUE), gateway.models("wrong")) == (["red"], ["blue"], 503)
    assert gateway.chat(bearer(RED), model="red").status_code == 200


@pytest.mark.matrix
def test_its_own_team_is_told_that_a_service_is_down(space, red, blue):
    never_up, stopped = space.service("new", RED, replicas=0), space.service("off", BLUE, replicas=0)
    stopped.entry["stopped"] = True
    gateway = space.gateway(red, blue, never_up, stopped)
    assert gateway.chat(bearer(RED), model="new").json()["error"]["message"].endswith("new has no pod that answers")
    assert gateway.chat(bearer(BLUE), model="off").json()["error"]["message"].endswith("off is stopped")
    red.pods.clear()
    assert error_of(gateway.chat(bearer(RED), model="red")) == (503, "not_ready")
    gateway.serve(blue, stopped)
    assert gateway.models("wrong") == 401


def test_a_pod_from_before_the_keys_lets_no_one_in_through_the_gateway(space):
    service = space.service("red")
    gateway = space.gateway(service)
    assert gateway.models("wrong") == ["red"]
    service.entry["keys"] = "keys"
    gateway.serve(service)
    assert [gateway.chat(headers, model="red").status_code for headers in (None, bearer("wrong"))] == [401, 503]
    service.pods[0].reconfigure({"closed": True})
    assert gateway.chat(bearer(RED), model="red").status_code == 401
    assert b"POST" not in service.received


@pytest.mark.matrix
def test_keys_work_until_the_pods_have_lost_them(space, red):
    red.entry["keys"] = None
    red.pods.append(space.pod("red"))
    gateway = space.gateway(red)
    assert {gateway.chat(bearer(RED), model="red").status_code for _ in range(6)} == {200}


@pytest.mark.matrix
def test_a_pod_of_the_last_release_gets_a_key_only_when_it_is_named(space, red):
    old = space.service("old", BLUE, knows_proofs=False)
    gateway = space.gateway(red, old)
    assert gateway.models(RED) == ["red"]
    assert RED.encode() not in old.received
    assert gateway.chat(bearer(BLUE), model="old").status_code == 200
    assert told(gateway, "old", bearer(RED)) == told(gateway, "none", bearer(RED))
