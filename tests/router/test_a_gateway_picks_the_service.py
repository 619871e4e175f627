from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.background import until
from tests.support.front import CHAT, HELLO, deltas, error_of, events
from tests.support.gateway import bearer
from tests.support.pooling_engine import vector_of
from tests.support.script import Forever, Gate, Pause, Say
from textgen_runtime.server.routes import ROUTES

PRESETS = {"generation": {"presets": [{"name": "brief", "maxTokens": 3}]}}
GENERATION = {
    CHAT: {"messages": HELLO},
    "/v1/completions": {"prompt": "Hello"},
    "/v1/responses": {"input": "Hello"},
    "/v1/messages": {"messages": HELLO, "max_tokens": 8},
    "/generate": {"text": "Hello"},
}


def test_openais_client_lists_and_calls_each_kind_of_model(space):
    chat = space.service("chat", live=PRESETS)
    gateway = space.gateway(chat, space.service("embedder", task="embed"), space.service("ranker", task="rerank"))
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0) as client:
        assert [each.id for each in client.models.list()] == ["chat", "chat@brief", "embedder", "ranker"]
        assert client.models.retrieve("chat@brief").max_model_len == 4096
        chunks = client.chat.completions.create(model="chat@brief", messages=HELLO, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello there."
        assert client.embeddings.create(model="embedder", input="abc").data[0].embedding == vector_of("abc")
    assert chat.pods[0].engine.requests[0]["max_tokens"] == 3
    ranked = gateway.api.post("/v1/rerank", json={"model": "ranker", "query": "q", "documents": ["a", "long"]})
    assert [each["index"] for each in ranked.json()["results"]] == [1, 0]
    assert error_of(gateway.chat(model="chat@long")) == (400, "unknown_preset")
    assert gateway.api.get("/openapi.json").json() == chat.pods[0].api.get("/openapi.json").json()


def test_every_route_goes_by_its_model_and_fails_in_its_own_format(space):
    first, second = space.service("first"), space.service("second")
    gateway, pod = space.gateway(first, second), second.pods[0]
    for path, body in GENERATION.items():
        assert gateway.api.post(path, json=body | {"model": "second"}).status_code == 200, path
    assert (len(first.pods[0].engine.requests), len(pod.engine.requests)) == (0, len(GENERATION))

    for route in (each for each in ROUTES if each.method == "POST"):
        before = len(second.received)
        gateway.api.post(route.path, json={"model": "second"})
        assert second.received[before:].startswith(f"POST {route.path} ".encode())
        ours, fronts = gateway.api.post(route.path, json={"model": "third"}), pod.api.get(route.path)
        assert (ours.status_code, ours.json().keys()) == (404, fronts.json().keys()), route.path
        assert "choose one of first, second" in ours.json()["error"]["message"]


def test_a_request_with_no_model_needs_one_service_or_its_path(space):
    first, second = space.service("first"), space.service("second", model_id="org/second")
    gateway = space.gateway(first, second)
    for reply in (gateway.chat(), gateway.api.get("/get_model_info")):
        assert error_of(reply) == (400, "invalid_request")
        assert "/services/NAME/" in reply.text
    assert gateway.api.get("/services/second/get_model_info").json()["model_path"] == "org/second"
    assert gateway.api.post("/services/second/generate", json={"text": "Hello"}).json()["text"] == "Hello there."
    assert error_of(gateway.api.get("/services/third/get_model_info")) == (404, "model_not_found")
    gateway.serve(first)
    assert gateway.chat().json()["model"] == "first"


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"model": 7}', b'{"model": "\xff"}', b'{"x": ' + b"[" * 100_000])
def test_a_body_that_cannot_be_read_is_told_so(space, body):
    assert error_of(space.gateway().api.post(CHAT, content=body)) == (400, "invalid_request")


def test_an_adapters_name_and_one_with_a_slash_lead_to_their_service(space):
    other, base = space.service("other"), space.service("org/base")
    base.entry |= {"name": "base", "models": ["org/base", "sql"]}
    gateway = space.gateway(other, base)
    assert {gateway.api.get(f"/v1/models/org{slash}base").json()["id"] for slash in ("/", "%2F")} == {"org/base"}
    gateway.chat(model="sql@brief")
    assert b"sql@brief" in base.received


def test_services_come_and_go_under_an_open_stream(space):
    first, second, gate = space.service("first"), space.service("second"), Gate()
    gateway = space.gateway()
    assert (gateway.models(), gateway.api.get("/health").status_code) == ([], 200)
    gateway.serve(first)
    first.pods[0].engine.script(Say("one", gate, " two"))
    stream = gateway.begin_chat(model="first", stream=True).head()
    gateway.serve(second)
    assert (gateway.models(), error_of(gateway.chat(model="first"))) == (["second"], (404, "model_not_found"))
    gate.open()
    assert deltas(stream.read()) == ["one", " two"]


@pytest.mark.matrix
def test_a_service_lists_no_name_that_is_anothers(space):
    holder, newcomer = space.service("chat"), space.service("chat", live=PRESETS)
    newcomer.entry |= {"name": "newcomer", "models": []}
    gateway = space.gateway(newcomer, holder)
    assert (gateway.models(), gateway.chat(model="chat").status_code, gateway.chat().status_code) == (
        ["chat"],
        200,
        200,
    )
    assert (len(holder.pods[0].engine.requests), len(newcomer.pods[0].engine.requests)) == (2, 0)


def test_one_kept_connection_spreads_over_the_replicas_and_outlives_one(space):
    service = space.service("chat", replicas=2)
    gateway = space.gateway(service)
    assert {gateway.chat(model="chat").status_code for _ in range(10)} == {200}
    assert [len(pod.engine.requests) for pod in service.pods] == [5, 5]
    service.pods[0].kill()
    assert {gateway.chat(model="chat").status_code for _ in range(4)} == {200}
    service.pods[1].kill()
    assert error_of(refusal := gateway.chat(model="chat")) == (503, "not_ready")
    assert refusal.headers["retry-after"] == "5"
    assert gateway.metric("textgen_gateway_relayed_total", textgen_service="chat", status="200") == 14


def test_a_caller_who_leaves_ends_the_work_and_a_dead_pod_ends_the_stream(space):
    service = space.service("chat")
    gateway, (pod,) = space.gateway(service), service.pods
    pod.engine.default = lambda _: Say(Forever(("a ", Pause(0.01))))
    with gateway.begin_chat(model="chat", stream=True) as leaving:
        leaving.head()
    until(lambda: pod.engine.abandoned == 1)
    stream = gateway.begin_chat(model="chat", stream=True).head()
    pod.kill()
    assert events(stream.read())[-1]["error"]["code"] == "engine_error"


@pytest.mark.matrix
def test_a_stopping_gateway_finishes_its_requests(space):
    service, gate = space.service("chat"), Gate()
    gateway = space.gateway(service)
    service.pods[0].engine.script(Say(gate, "late"))
    waiting = gateway.begin_chat(model="chat")
    until(lambda: gate.waiting)
    drained = gateway.drain()
    until(lambda: gateway.admin.get("/readyz").status_code == 503)
    gate.open()
    assert waiting.reply().json()["choices"][0]["message"]["content"] == "late"
    drained.result(30)


def test_a_sleeping_service_is_listed_asleep_and_woken_by_a_call(space, site):
    service, secret = space.service("smol", "key", replicas=0), space.secret("key")
    service.pods.append(router := site.router(keys=secret.folder, sleeps=True, presets=["brief"]))
    gateway = space.gateway(service)
    assert gateway.models("key") == ["smol", "smol@brief"]
    assert gateway.api.get("/v1/models/smol", headers=bearer("key")).status_code == 200
    assert (gateway.models("wrong"), gateway.chat(bearer("wrong"), model="smol").status_code) == (401, 401)
    assert router.status()["idleSeconds"] is None
    with ThreadPoolExecutor() as pool:
        held = pool.submit(gateway.chat, bearer("key"), model="smol")
        router.until_status(held=1)
        site.pod(keys=secret.folder)
        assert held.result().status_code == 200
    assert space.gateway(service).models("key") == ["smol"]  # Now it is the pod that checks the proof.


def test_the_gateway_alone_says_which_pages_may_call(space):
    service = space.service("chat", "key", live={"corsOrigins": ["https://other.example"]})
    gateway = space.gateway(service, corsOrigins=["https://app.example"])

    def allowed(page):
        asking = {"origin": page, "access-control-request-method": "POST"}
        replies = [gateway.chat({"origin": page} | bearer(key), model="chat") for key in ("key", "wrong")]
        replies.append(gateway.api.options(CHAT, headers=asking))
        return {each.headers.get("access-control-allow-origin") for each in replies}

    assert (allowed("https://app.example"), allowed("https://other.example")) == ({"https://app.example"}, {None})
