import signal

import pytest

from tests.support.background import PATIENCE_SECONDS, until
from tests.support.front import HELLO, FrontProcess, deltas, error_of, events, request_bytes
from tests.support.script import Gate, Say


def refuses_connections(front):
    try:
        front.connect().close()
    except ConnectionError:
        return True
    return False


def test_sigterm_lets_a_stream_finish_before_the_engine_is_released(engine, serve):
    front = serve(FrontProcess)
    engine.script(Say("Hel", gate := Gate(), "lo"))
    stream = front.begin_chat(stream=True).head()
    hook = front.connect(admin=True).send(b"GET /engine/released HTTP/1.1\r\n\r\n")

    front.process.send_signal(signal.SIGTERM)
    until(lambda: refuses_connections(front))
    assert front.status()["state"] == "Draining"
    assert [front.admin.get(path).status_code for path in ("/healthz", "/readyz", "/engine/alive")] == [200, 503, 200]
    hook.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        hook.socket.recv(1)
    hook.socket.settimeout(PATIENCE_SECONDS)

    gate.open()
    received = stream.read()
    assert (deltas(received), events(received)[-1]) == (["Hel", "lo"], "[DONE]")
    assert hook.reply().status_code == 200
    assert front.process.wait(PATIENCE_SECONDS) == 0


def test_while_it_lingers_it_serves_and_tells_clients_to_reconnect(engine, front):
    engine.script(Say("Hel", gate := Gate(), "lo"))
    streaming, idle = front.begin_chat(stream=True), front.connect()
    stream = streaming.head()
    draining = front.drain(linger=600)
    front.until_status(state="Draining")
    gate.open()
    stream.read()

    # The stream's head had promised keep-alive, so its client may well send the next request at once.
    for client in (streaming, idle, front.connect()):
        reply = client.send(request_bytes({"messages": HELLO})).reply()
        assert (reply.status_code, reply.headers["connection"]) == (200, "close")
        assert client.is_closed()
    draining.cancel()


def test_queued_requests_are_served_and_idle_connections_hold_nothing_up(engine, serve):
    front = serve(live={"limits": {"maxConcurrency": 1}})
    engine.script(Say(gate := Gate(), "Hi"))
    idle, clients = front.connect(), [front.begin_chat() for _ in range(3)]
    front.until_status(queued=2)
    drained = front.drain()
    assert idle.is_closed()
    gate.open()
    assert [client.reply().status_code for client in clients] == [200] * 3
    drained.result(PATIENCE_SECONDS)


def test_at_the_drain_deadline_what_is_left_gets_an_error(engine, serve):
    front = serve(drain_seconds=0, live={"limits": {"maxConcurrency": 2}})
    gate = Gate()
    engine.default = lambda body: Say("Hel", gate)
    whole, stream = front.begin_chat(), front.begin_chat(stream=True).head()
    until(lambda: gate.waiting == 2)
    queued = front.begin_chat()
    front.until_status(queued=1)
    front.drain().result(PATIENCE_SECONDS)
    assert error_of(whole.reply()) == error_of(queued.reply()) == (503, "not_ready")
    assert events(stream.read())[-1]["error"]["code"] == "not_ready"
    until(lambda: engine.active == 0)
