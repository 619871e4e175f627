import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from tests.support.background import until
from tests.support.front import CHAT, HELLO, deltas, error_of, events
from tests.support.script import Gate, Say
from tests.support.secret import Secret
from textgen_runtime.server.routes import stream

KEY = {"authorization": "Bearer right"}


@pytest.fixture
def quick_heartbeats(monkeypatch):
    monkeypatch.setattr(stream, "HEARTBEAT_SECONDS", 0.02)


@pytest.fixture
def secret(tmp_path):
    secret = Secret(tmp_path / "secret")
    secret.write(team="right")
    return secret


def test_held_requests_are_reported_at_once_and_answered_by_the_first_pod(site):
    router = site.router(sleeps=True)
    operator = router.connect(admin=True).send(b"GET /status?wait=10 HTTP/1.1\r\nhost: test\r\n\r\n")
    waiting = [router.begin_chat() for _ in range(20)]
    assert operator.reply().json()["held"] > 0
    router.until_status(held=20, idleSeconds=0)
    site.pod()
    assert [each.reply().status_code for each in waiting] == [200] * 20
    assert router.until_status(held=0, relaying=0)["idleSeconds"] > 0


def test_only_a_request_for_the_model_is_demand(site, secret):
    router = site.router(secret.folder, sleeps=True, limits={"requestTimeoutSeconds": 1})
    assert error_of(router.chat({"authorization": "Bearer wrong"})) == (401, "invalid_api_key")
    assert error_of(router.api.get("/v1/models")) == (401, "invalid_api_key")
    assert router.api.get("/health").status_code == 200
    assert router.api.get("/v1/models", headers=KEY).status_code == 200
    assert error_of(router.chat(KEY, model="other")) == (404, "model_not_found")
    assert error_of(router.chat(KEY, model="smol@other")) == (400, "unknown_preset")
    assert error_of(router.api.post("/nowhere", headers=KEY)) == (404, "not_found")
    assert error_of(router.api.get(CHAT, headers=KEY)) == (405, "method_not_allowed")
    assert error_of(router.api.post(CHAT, headers=KEY, content=b'{"messages": [')) == (400, "invalid_request")
    assert error_of(router.api.post("/v1/embeddings", headers=KEY, json={"input": "a"})) == (400, "invalid_request")
    assert router.status().items() >= {"idleSeconds": None, "unknownKeys": 1, "hasKeys": True}.items()


def test_a_ready_pod_judges_the_key_and_a_wrong_one_does_not_keep_it_awake(site, secret, tmp_path):
    newer = Secret(tmp_path / "newer")
    newer.write(team="new")
    site.pod(keys=newer.folder)
    router = site.router(secret.folder)
    assert [router.chat(key).status_code for key in (KEY, {"x-api-key": "wrong"})] == [401, 401]
    assert error_of(router.chat({"x-api-key": "wrong"}, user="u" * 3_000_000)) == (401, "invalid_api_key")
    assert router.status()["idleSeconds"] is None
    assert router.chat({"x-api-key": "new"}).status_code == 200
    assert until(lambda: router.status()["idleSeconds"])


def test_what_clients_ask_first_is_answered_asleep_as_it_was_awake(site):
    pod = site.pod(live={"generation": {"presets": [{"name": "short", "maxTokens": 4}]}}, model_id="org/smol")
    router = site.router(sleeps=True, presets=["short"], modelId="org/smol")
    paths = ("/v1/models", "/v1/models/smol@short", "/v1/models/other", "/v1/models/smol@long")
    paths += ("/get_model_info", "/model_info", "/openapi.json")
    awake = [router.api.get(path).json() for path in paths]
    pod.kill()
    router.until_status(readyPods=0)
    assert [router.api.get(path).json() for path in paths] == awake


def test_health_says_whether_a_request_would_be_answered(site):
    router = site.router()
    assert router.api.get("/health").status_code == 503
    router.change(sleeps=True)
    assert router.api.get("/health").status_code == 200
    router.change(unavailable="replicas is 0")
    assert router.api.get("/health").status_code == 503


def test_no_more_are_held_than_a_replica_takes(site):
    router = site.router(limits={"maxConcurrency": 1, "maxQueue": 1})
    first, _ = router.begin_chat(), router.begin_chat()
    router.until_status(held=2)
    assert error_of(router.chat()) == (429, "overloaded")
    first.close()
    router.until_status(held=1)


def test_a_key_that_has_filled_the_router_gives_way_to_another(site, secret):
    secret.write(team="right", batch="bulk")
    router, bulk = site.router(secret.folder, limits={"maxConcurrency": 1, "maxQueue": 1}), {"x-api-key": "bulk"}
    with ThreadPoolExecutor() as clients:
        first = clients.submit(router.chat, bulk)
        router.until_status(held=1)
        latest = clients.submit(router.chat, bulk)
        router.until_status(held=2)
        other = clients.submit(router.chat, KEY)
        until(lambda: latest.done() or other.done())
        refused = router.chat(bulk)
        site.pod(keys=secret.folder)
        assert [each.result().status_code for each in (first, latest, other)] == [200, 429, 200]
    assert refused.status_code == 429


def test_a_service_that_cannot_wake_says_why(site):
    router = site.router(sleeps=True)
    held = router.begin_chat()
    router.until_status(held=1)
    router.change(unavailable="no node has a free device")
    for reply in (held.reply(), router.chat()):
        assert error_of(reply) == (503, "not_ready")
        assert "no node has a free device" in reply.json()["error"]["message"]


@pytest.mark.matrix
def test_a_request_is_not_held_past_its_deadline(site):
    reply = site.router(limits={"requestTimeoutSeconds": 1}).chat()
    assert reply.status_code == 503
    assert "limits.requestTimeoutSeconds" in reply.json()["error"]["message"]


def test_a_held_stream_gets_heartbeats_and_then_its_reply(site, quick_heartbeats):
    head = site.router().begin_chat(stream=True).head()
    assert (head.status, head.readline()) == (200, stream.HEARTBEAT[:-1])
    site.pod()
    rest = head.read()
    assert ("".join(deltas(rest)), events(rest)[-1]) == ("Hello there.", "[DONE]")


@pytest.mark.parametrize("route", ["chat", "responses", "messages"])
def test_clients_raise_a_pods_error_that_comes_after_heartbeats(site, quick_heartbeats, route):
    router = site.router()
    ours = openai.OpenAI(base_url=f"{router.url}/v1", api_key="none", max_retries=0)
    theirs = anthropic.Anthropic(base_url=router.url, api_key="none", max_retries=0)
    wrong = {"model": "smol", "stream": True, "extra_body": {"temperature": -1}}
    with ours, theirs:
        opened = {
            "chat": lambda: ours.chat.completions.create(messages=HELLO, **wrong),
            "responses": lambda: ours.responses.create(input="Hello", **wrong),
            "messages": lambda: theirs.messages.create(messages=HELLO, max_tokens=4, **wrong),
        }[route]()
        site.pod()
        with pytest.raises((openai.APIError, anthropic.APIError), match="temperature"):
            list(opened)


def test_an_error_on_anthropics_route_is_in_its_format(site):
    reply = site.router(unavailable="it is stopped").api.post("/v1/messages", json={"messages": HELLO})
    assert (reply.json()["type"], reply.json()["error"]["type"]) == ("error", "overloaded_error")


def test_no_request_is_lost_as_the_last_pod_drains(site):
    last, router = site.pod(), site.router(sleeps=True)
    last.engine.script(Say(gate := Gate(), "Last words"))
    begun = router.begin_chat()
    until(lambda: gate.waiting)
    drained = last.drain(linger=0)  # so the router may still take it for ready
    with ThreadPoolExecutor(8) as clients:
        replies = [clients.submit(router.chat) for _ in range(8)]
        gate.open()
        drained.result()
        site.pod()
        assert [each.result().status_code for each in replies] == [200] * 8
    assert "Last words" in json.dumps(begun.reply().json())


def test_a_draining_router_still_answers_what_it_holds(site):
    router = site.router()
    held = router.begin_chat()
    router.until_status(held=1)
    drained = router.drain()
    router.until_status(draining=True, held=1)
    assert router.admin.get("/readyz").status_code == 503
    site.pod()
    assert held.reply().status_code == 200
    drained.result()


def test_a_router_out_of_time_says_so_to_what_it_holds(site):
    router = site.router(drainSeconds=0)
    held = router.begin_chat()
    router.until_status(held=1)
    router.drain()
    assert error_of(held.reply()) == (503, "not_ready")
