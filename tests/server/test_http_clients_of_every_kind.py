import json
import re
import socket

import pytest

from tests.support.background import until
from tests.support.front import CHAT, HELLO, deltas, error_of, events, request_bytes
from tests.support.script import Gate, Pause, Say
from textgen_runtime.http import budget, connection

BODY = json.dumps({"messages": HELLO}).encode()
CHUNKED = f"POST {CHAT} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n".encode()
H2C = ("connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AAEAAEAAAAIAAAAB")
SMALL_BODIES = {"limits": {"maxBodyBytes": 1024}}


def said(reply):
    return reply.json()["choices"][0]["message"]["content"]


def test_one_connection_carries_replies_streams_and_errors(front):
    client = front.connect()
    bodies = [BODY, {"messages": HELLO, "stream": True}, b"{", BODY]
    assert [client.send(request_bytes(body)).reply().status_code for body in bodies] == [200, 200, 400, 200]


def test_pipelined_requests_are_answered_in_order(engine, front):
    engine.script(Say(Pause(0.02), "slow"), "x" * 8_000_000, "last")
    client = front.connect().send(request_bytes(BODY) * 3)
    assert [said(client.reply())[:4] for _ in range(3)] == ["slow", "xxxx", "last"]


def test_a_large_body_does_not_count_against_the_next_head(engine, front):
    second = request_bytes(BODY)
    client = front.connect().send(request_bytes(BODY + b" " * 100_000) + second[:10])
    assert client.reply().status_code == 200
    assert client.send(second[10:]).reply().status_code == 200


def test_endless_pipelining_is_refused_after_what_was_accepted(engine, front):
    client = front.connect().send(request_bytes(BODY) * 30)
    statuses = []
    while 429 not in statuses:
        statuses.append(client.reply().status_code)
    assert statuses == [200] * 17 + [429]
    assert client.is_closed()


def test_no_more_is_generated_for_a_client_that_reads_no_replies(engine, front):
    engine.script("x" * 16_000_000)
    client = front.begin_chat()
    until(lambda: front.metric("textgen_requests_total"))
    client.send(request_bytes(BODY))
    assert front.chat().status_code == 200
    assert len(engine.requests) == 2
    assert [client.reply().status_code for _ in range(2)] == [200, 200]


def test_a_request_may_come_a_byte_at_a_time(front):
    client = front.connect()
    for byte in request_bytes(BODY):
        client.send(bytes([byte]))
    assert said(client.reply()) == "Hello there."


def test_a_chunked_body_with_a_trailer(front):
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (BODY[:9], BODY[9:]))
    assert front.connect().send(CHUNKED + chunks + b"0\r\nx-textgen-preset: none\r\n\r\n").reply().status_code == 200


def test_a_chunked_body_has_the_same_limit(serve):
    client = serve(live=SMALL_BODIES).connect().send(CHUNKED + b"%x\r\n%b\r\n" % (600, b" " * 600) * 2)
    assert error_of(client.reply()) == (413, "request_too_large")


def test_a_client_that_asks_first_is_told_whether_to_send(serve):
    front = serve(live=SMALL_BODIES)
    client = front.connect().send(request_bytes(BODY, "expect: 100-continue").removesuffix(BODY))
    assert client.file.read(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert client.send(BODY).reply().status_code == 200
    client.send(request_bytes(b" " * 2000, "expect: 100-continue")[:-2000])
    assert client.file.readline().startswith(b"HTTP/1.1 413 ")


def test_http_1_0_gets_a_stream_that_ends_with_the_connection(front):
    reply = front.connect().send(request_bytes({"messages": HELLO, "stream": True}, version="1.0")).reply()
    assert "transfer-encoding" not in reply.headers
    assert (deltas(reply), events(reply)[-1]) == (["Hello", " there."], "[DONE]")


def test_an_offer_of_http_2_is_declined_and_the_request_served(serve):
    client = serve(live=SMALL_BODIES).connect()
    for _ in range(2):
        assert said(client.send(request_bytes(BODY, *H2C)).reply()) == "Hello there."
    assert error_of(client.send(request_bytes(b" " * 2000, *H2C)).reply()) == (413, "request_too_large")


def test_head_has_no_body(front):
    client = front.connect().send(b"HEAD /v1/models HTTP/1.1\r\n\r\nGET /v1/models?limit=1 HTTP/1.1\r\n\r\n")
    head, got = client.reply("HEAD"), client.reply("GET")
    assert (head.status_code, head.headers["content-length"]) == (200, str(len(got.content)))


@pytest.mark.parametrize(
    "sent",
    [
        request_bytes(BODY, "x-big: " + "a" * 70_000),
        request_bytes(BODY, *(f"x-{number}: a" for number in range(20_000))),
        b"GET /" + b"a" * 2_000_000,
        b"GET / HTTP/1.1\r\nx-big: " + b"a" * 2_000_000,
        CHUNKED + b"0\r\nx-big: " + b"a" * 2_000_000,
    ],
    ids=["one header", "many headers", "an endless path", "an endless header", "an endless trailer"],
)
def test_huge_headers_are_refused(front, sent):
    assert error_of(front.connect().send(sent).reply()) == (413, "request_too_large")


@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01\x02\x00\x01",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"CONNECT localhost:1 HTTP/1.1\r\n\r\n",
        request_bytes(BODY, "content-length: 2"),
        request_bytes(BODY, "transfer-encoding: chunked"),
        request_bytes(BODY, "x-request-id: a\rset-cookie: b"),
        CHUNKED + b"zz\r\n",
    ],
    ids=["TLS", "HTTP/2", "CONNECT", "two lengths", "length and chunks", "a bare CR", "a bad chunk"],
)
def test_what_is_not_plain_http_is_refused_and_closed(engine, front, sent):
    client = front.connect().send(sent)
    assert client.reply().is_client_error
    assert client.is_closed()
    assert not engine.requests


def test_a_length_may_have_any_number_of_leading_zeros(front):
    sent = request_bytes(BODY).replace(b"length: ", b"length: " + b"0" * 5000)
    assert front.connect().send(sent).reply().status_code == 200


def test_a_compressed_body_is_refused_by_name(front):
    reply = front.connect().send(request_bytes(b"\x1f\x8b\x08\x00", "content-encoding: gzip")).reply()
    assert error_of(reply) == (400, "invalid_request")
    assert "gzip" in reply.text


def test_a_request_id_is_echoed_only_if_it_is_plain(front):
    def echoed(given):
        return front.connect().send(request_bytes(BODY, f"x-request-id: {given}")).reply().headers["x-request-id"]

    assert echoed("trace-1/2:3=") == "trace-1/2:3="
    for given in ("a%0d%0aset-cookie: b", 'a" b', "é", "a" * 129, ""):
        assert re.fullmatch("[0-9a-f]{24}", echoed(given))


def test_a_body_that_ends_early_is_refused(front):
    client = front.connect().send(request_bytes(BODY)[:-5])
    client.socket.shutdown(socket.SHUT_WR)
    assert error_of(client.reply()) == (400, "invalid_request")


def test_stalled_and_idle_connections_are_closed_and_working_ones_are_not(engine, front, monkeypatch):
    monkeypatch.setattr(connection, "_READING", 0.5)
    engine.script(Say(gate := Gate(), "Hi"))
    working = front.begin_chat()
    until(lambda: gate.waiting)
    stalled = front.connect().send(request_bytes(BODY)[:-5])
    assert error_of(stalled.reply()) == (400, "invalid_request")
    front._front._api.idle_seconds = 0.5
    assert front.connect().is_closed()
    gate.open()
    assert said(working.reply()) == "Hi"


def test_bodies_held_at_once_have_a_budget(engine, serve, monkeypatch):
    monkeypatch.setattr(budget, "_BASE_BYTES", 200_000)
    front = serve(live=SMALL_BODIES)
    large, gate = request_bytes(BODY.ljust(1000)), Gate()
    engine.default = lambda body: Say(gate, "Hi")
    held = [front.connect().send(large) for _ in range(2)]
    until(lambda: gate.waiting == 2)
    assert error_of(front.connect().send(large).reply()) == (429, "overloaded")
    for client in held:
        client.close()
    until(lambda: gate.waiting == 0)
    gate.open()
    assert [front.connect().send(large).reply().status_code for _ in range(3)] == [200] * 3


def test_no_other_route_of_the_engine_is_reachable(front):
    for path in ("/metrics", "/invocations", "/v1/load_lora_adapter", "/status"):
        assert error_of(front.api.post(path, content=BODY)) == (404, "not_found")
    wrong = front.api.get(CHAT)
    assert (error_of(wrong), wrong.headers["allow"]) == ((405, "method_not_allowed"), "POST")


def test_a_header_may_end_in_spaces(front):
    assert front.connect().send(b"GET /health HTTP/1.1\r\ncontent-length: 0 \r\n\r\n").reply().status_code == 200
