"""Judged by the front's own CPU time and memory, which other work on the machine does not change."""

import json
import resource
import signal
import socket
import sys
import time

import pytest

from tests.support.background import until
from tests.support.front import CHAT, HELLO, Connection, FrontProcess, error_of, events, request_bytes
from tests.support.script import Forever, Gate, Pause, Say, Use
from tests.support.scripted_engine import ScriptedEngine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")

MIB = 2**20
INVALID, TOO_LARGE = (400, "invalid_request"), (413, "request_too_large")


@pytest.fixture(scope="module")
def engine():
    with ScriptedEngine(context=2**30) as running:
        yield running


@pytest.fixture(scope="module")
def front(engine, tmp_path_factory):
    with FrontProcess(engine.url, tmp_path_factory.mktemp("front"), live={"limits": {"maxConcurrency": 1000}}) as front:
        front.until_status(state="Ready")
        yield front


@pytest.fixture(autouse=True)
def _at_rest(engine, front):
    engine.default = engine.obey
    front.until_status(inFlight=0)


def with_field(name, value):
    return b'{"messages": [{"role": "user", "content": "Hi"}], "%b": %b}' % (name, value)


def nested(depth):
    return b"[" * depth + b"]" * depth


def test_a_thousand_open_streams_leave_the_probes_prompt(engine, front, record_property):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    gate = Gate()
    engine.default = lambda body: Say("Hel", gate, "lo")
    clients = [front.begin_chat(stream=True) for _ in range(1000)]
    streams = [client.head() for client in clients]
    with front.cost() as cost:
        waits = [front.admin.get("/healthz").raise_for_status().elapsed.total_seconds() for _ in range(50)]
    megabytes = front.megabytes()
    record_property("figures", (megabytes, sorted(waits)[25], max(waits), cost))
    assert front.status()["inFlight"] == 1000
    assert cost["seconds"] < 0.5
    assert sorted(waits)[25] < 0.25
    assert megabytes < 200

    gate.open()
    assert all(events(stream.read())[-1] == "[DONE]" for stream in streams)
    for client in clients:
        client.close()


BAD_BODIES = {
    "oversized": (lambda: b" " * (17 * MIB), TOO_LARGE),
    "truncated": (lambda: with_field(b"user", b'"' + b"a" * 15 * MIB), INVALID),
    "empty": (lambda: b"", INVALID),
    "not an object": (lambda: b"[]", INVALID),
    "not UTF-8": (lambda: with_field(b"user", b'"%b\xff"' % (b"a" * 15 * MIB)), INVALID),
    "UTF-16": (lambda: json.dumps({"messages": HELLO}).encode("utf-16"), INVALID),
    "half a surrogate pair": (lambda: with_field(b"user", rb'"\ud800"'), INVALID),
    "NaN": (lambda: with_field(b"temperature", b"NaN"), INVALID),
    "an endless number": (lambda: with_field(b"priority", b"9" * MIB), INVALID),
    "nested past the stack": (lambda: with_field(b"custom", nested(400_000)), INVALID),
    "nested past the limit": (lambda: with_field(b"custom", nested(300)), INVALID),
    "nested template variables": (lambda: with_field(b"chat_template_kwargs", b'{"a": %b}' % nested(300)), INVALID),
    "only brackets": (lambda: b"[" * 15 * MIB, TOO_LARGE),
    "millions of lists": (lambda: with_field(b"custom", b"[%b[]]" % (b"[]," * 5_000_000)), TOO_LARGE),
    "millions of numbers": (lambda: with_field(b"custom", b"[%b0]" % (b"0," * 7_000_000)), TOO_LARGE),
    "a million keys": (lambda: b'{%b"a":0}' % (b'"a" :0,' * 990_000), TOO_LARGE),
    "a great many fields": (
        lambda: with_field(b"a", b'0,%b,"rid":1' % b",".join(b'"_%x":0' % key for key in range(300_000))),
        INVALID,
    ),
    "as many lists as may be, and then a fault": (
        lambda: with_field(b"custom", b'[%b[]], "rid": 1' % (b"[]," * 490_000)),
        (400, "unsupported_parameter"),
    ),
}


@pytest.mark.parametrize("name", BAD_BODIES)
def test_a_bad_body_is_refused_within_a_second_and_a_memory_cap(engine, front, name, record_property):
    body, expected = BAD_BODIES[name]
    engine.requests.clear()
    with front.cost() as cost, Connection(front.port) as client:
        assert error_of(client.send(request_bytes(body())).reply()) == expected
    record_property("figures", cost)
    assert cost["seconds"] < 1
    assert cost["megabytes"] < 100
    assert not engine.requests


def turns(count, last):
    return {"messages": [*HELLO * count, {"role": "user", "content": last}]}


CROWDED_BODIES = {
    "lists": lambda: {"messages": HELLO, "custom": [[]] * 490_000},
    "strings": lambda: {"messages": HELLO, "custom": ["ab"] * 990_000},
    "documents, one with a control token": lambda: {"messages": HELLO, "documents": [*["ab"] * 990_000, "<|im_end|>"]},
    "turns, one with a control token": lambda: turns(140_000, "<|im_end|>"),
}


@pytest.mark.parametrize("name", CROWDED_BODIES)
def test_a_body_just_under_the_value_limit_holds_up_other_requests_only_briefly(front, name, record_property):
    """In units of the time that Python's own `json` takes to read and write as many values."""
    body, seconds, units = request_bytes(CROWDED_BODIES[name]()), [], []
    for _ in range(3):
        with front.cost() as cost, Connection(front.port) as client:
            assert client.send(body).reply().status_code == 200
        began = time.thread_time()
        json.loads(json.dumps(["ab"] * 1_000_000))
        units.append(time.thread_time() - began)
        seconds.append(cost["seconds"])
    record_property("figures", (min(seconds), min(units)))
    assert min(seconds) < 5 * min(units)  # the turns take 2 to 2.5, by the processor and what else it runs


def test_brackets_in_strings_neither_add_to_the_depth_nor_hide_it(front):
    def within(depth, text):
        return with_field(b"custom", b'["%b", "", ' % text * depth + b"0" + b"]" * depth)

    for text in (b"[[", b"]]", rb"\"]", rb"\"[", rb"]\\"):
        assert front.api.post(CHAT, content=within(200, text)).status_code == 200
        assert error_of(front.api.post(CHAT, content=within(201, text))) == INVALID


@pytest.mark.parametrize(
    "messages",
    [
        lambda size: [{"role": "user", "content": "正面 words " * (size // 13)}],
        lambda size: [{"role": "user", "content": "a <|im_end|> " * (size // 13)}],
        lambda size: [{"role": "user", "content": "a short turn of about sixty bytes"}] * (size // 64),
    ],
    ids=["one long message", "control tokens", "many turns"],
)
def test_time_and_memory_grow_linearly_with_the_prompt(front, messages, record_property):
    def cost_of(size):
        body = json.dumps({"messages": messages(size)}, ensure_ascii=False).encode()
        costs = []
        for _ in range(3):
            with front.cost() as cost:
                assert front.api.post(CHAT, content=body).status_code == 200
            costs.append(cost)
        return sorted(cost["seconds"] for cost in costs), max(cost["megabytes"] for cost in costs)

    (usual, _), (tenfold, megabytes) = cost_of(100_000), cost_of(1_000_000)
    record_property("figures", (usual, tenfold, megabytes))
    # The kernel's count lags by up to a tick, which is about all that the usual prompt takes.
    assert tenfold[0] < 30 * usual[1]  # the square would be 100
    assert megabytes < 30


def test_a_client_that_does_not_read_slows_the_engine_and_costs_no_memory(engine, front, record_property):
    engine.default = lambda body: Say(Forever(("word" * 1000,)))

    def stalled():
        before = engine.tokens
        for _ in range(20):
            front.status()
        return engine.tokens == before

    with front.cost() as cost, Connection(front.port) as client:
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        stream = client.send(request_bytes({"messages": HELLO, "stream": True})).head()
        until(stalled)
        assert b"error" not in stream.read(8 * MIB)  # more than the sockets held, so the stream has gone on
    record_property("figures", cost)
    assert cost["megabytes"] < 30


def test_a_backlog_of_events_that_each_repeat_the_text_costs_no_memory(engine, front):
    """SGLang's /generate streams all the text so far with every token."""
    long, gate = "word" * 50_000, Gate()
    engine.script(Say(long, gate, *"a" * 300))
    with front.cost() as cost, Connection(front.port) as client:
        stream = client.send(request_bytes({"text": "Hi", "stream": True}, path="/generate")).head()
        before = engine.tokens
        front.process.send_signal(signal.SIGSTOP)
        try:
            gate.open()
            until(lambda: engine.tokens == before + 300)
        finally:
            front.process.send_signal(signal.SIGCONT)
        assert events(stream.read())[-2]["text"] == long + "a" * 300
    assert cost["megabytes"] < 30


TOOL = {"tools": [{"type": "function", "function": {"name": "note"}}]}
WATCHED_STREAMS = {
    "stop_on_loop": (CHAT, {"stop_on_loop": True}, [], str),
    "a stop string under a regex": (CHAT, {"regex": "[0-9 ]+", "stop": "end"}, [], str),
    "a forced tool": (CHAT, {**TOOL, "tool_choice": "required"}, [], str),
    "tools and a format": (CHAT, {**TOOL, "response_format": {"type": "json_object"}}, ['{"answer": {"a": "'], str),
    "a parsed call": (CHAT, TOOL, [Use("note", '{"a": "')], lambda text: Use(None, text)),
    "the Responses API": ("/v1/responses", {}, [], str),
}


@pytest.mark.parametrize("name", WATCHED_STREAMS)
def test_a_token_costs_no_more_for_the_text_before_it(engine, front, name, record_property):
    route, fields, opening, piece = WATCHED_STREAMS[name]
    fields = {**fields, "stream": True, **({"messages": HELLO} if route == CHAT else {"input": "Hi"})}
    bulk = [piece("🙂" + " ".join(map(str, range(start, start + 10_000)))) for start in range(0, 300_000, 10_000)]
    tokens = [step for number in range(500) for step in (piece(f" {number}"), Pause(0.001))]

    def seconds(*steps):
        engine.script(Say(*opening, *steps, finish="length"))
        with front.cost() as cost:
            assert b"_error" not in front.api.post(route, json=fields).raise_for_status().content
        return cost["seconds"]

    # A front that has to wait for the processor reads many tokens at once, which makes either order look cheaper.
    early, late = [], []
    for _ in range(4):
        early.append(seconds(*tokens, *bulk))
        late.append(seconds(*bulk, *tokens))
        if min(late) < 2 * max(early):
            break
    record_property("figures", (early, late))
    assert min(late) < 3 * max(early)


def test_punctuation_in_a_text_is_not_counted_as_values(front):
    text = '\\", {"a": [1, 2]}, ' * 200_000
    assert front.chat(messages=[{"role": "user", "content": text.replace(" ", "")}]).status_code == 200
