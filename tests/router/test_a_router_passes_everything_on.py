import json
import socket

import pytest

from tests.support.background import until
from tests.support.front import CHAT, HELLO, deltas, error_of, events, request_bytes
from tests.support.script import Forever, Gate, Say
from textgen_runtime.router import visit


@pytest.fixture
def pod(site):
    return site.pod()


@pytest.fixture
def router(site, pod):
    return site.router()


def test_a_reply_comes_with_the_pods_headers(router):
    reply = router.chat(headers={"x-request-id": "mine"})
    assert reply.json()["choices"][0]["message"]["content"] == "Hello there."
    assert (reply.headers["x-request-id"], reply.headers["x-textgen-attempts"]) == ("mine", "1")
    assert router.metric("textgen_router_requests_total", status="200", code="ok") == 1


def test_each_token_is_passed_on_as_it_comes(router, pod):
    pod.engine.script(Say("One", gate := Gate(), " two"))
    with router.api.stream("POST", CHAT, json={"messages": HELLO, "stream": True}) as reply:
        lines = reply.iter_lines()
        assert any("One" in line for line in lines)
        gate.open()
        assert [line for line in lines if line][-1] == "data: [DONE]"


def test_every_route_and_error_is_the_pods_own(router, pod):
    for method, path, body in [
        ("GET", "/v1/models", None),
        ("GET", "/openapi.json", None),
        ("HEAD", "/openapi.json", None),
        ("GET", "/nowhere", None),
        ("PUT", CHAT, b"{}"),
        ("POST", CHAT, b"{not json"),
        ("POST", CHAT, b'{"messages": 3, "model": []}'),
        ("POST", "/v1/messages?beta=true", b'{"messages": []}'),
    ]:
        ours, theirs = (each.api.request(method, path, content=body) for each in (router, pod))
        assert (ours.status_code, ours.content) == (theirs.status_code, theirs.content), path


def test_a_large_body_in_chunks_and_a_large_reply_get_through(router, pod):
    pod.engine.script(long := "word " * 100_000)
    body = json.dumps({"messages": HELLO, "user": "u" * 300_000}).encode()
    reply = router.api.post(CHAT, content=iter([body[:1000], body[1000:]]))
    assert reply.json()["choices"][0]["message"]["content"] == long


def test_a_body_over_the_limit_is_refused_before_it_is_read(site):
    router = site.router(limits={"maxBodyBytes": 1024})
    assert error_of(router.chat(user="u" * 2000)) == (413, "request_too_large")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_the_engine(router, pod, stream):
    pod.engine.script(Say("One", gate := Gate()))
    connection = router.begin_chat(stream=stream)
    until(lambda: gate.waiting)
    connection.close()
    until(lambda: pod.engine.abandoned)
    router.until_status(relaying=0)


def test_a_client_that_does_not_read_holds_little_and_not_for_ever(router, pod, monkeypatch):
    monkeypatch.setattr(visit, "_UNREAD_SECONDS", 0.3)
    pod.engine.script(Say(Forever(("x" * 20_000,))))
    router.connect().send(request_bytes({"messages": HELLO, "stream": True}))
    held = []
    until(lambda: held.append(router.metric("textgen_router_memory_held_bytes")) or pod.engine.abandoned)
    assert max(held) < 2**20
    until(lambda: router.metric("textgen_router_requests_total", code="disconnected"))


def test_a_stream_that_loses_its_pod_ends_in_an_error(router, pod):
    pod.engine.script(Say("One", Gate()))
    head = router.begin_chat(stream=True).head()
    pod.kill()
    stream = head.read()
    assert deltas(stream) == ["One"]
    assert events(stream)[-1]["error"]["code"] == "engine_error"


def test_a_listed_page_may_call_and_its_preflight_needs_no_pod(site):
    page = "https://app.example"
    router = site.router(corsOrigins=[page], sleeps=True)
    asking = {"access-control-request-method": "POST"}
    assert router.api.options(CHAT, headers={"origin": page, **asking}).headers["access-control-allow-origin"] == page
    assert router.api.options(CHAT, headers={"origin": "https://other.example", **asking}).status_code == 403
    assert router.status()["idleSeconds"] is None

    site.pod(live={"corsOrigins": [page]})
    reply = router.chat(headers={"origin": page})
    assert reply.headers.get_list("access-control-allow-origin") == [page]


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_a_pod_is_reached_over_ipv6(site):
    site.pod("::1")
    assert site.router(stable=site.side("::1")).chat().status_code == 200


def test_a_config_that_cannot_be_read_leaves_the_last_in_use(router):
    router.write_live({"policy": "random"})
    assert "policy" in until(lambda: router.status()["rejection"])
    assert router.chat().status_code == 200
