import pytest

from tests.support.background import until
from tests.support.front import deltas, error_of, events
from tests.support.script import Gate, Pause, Say
from textgen_runtime.server.routes import stream


@pytest.mark.parametrize("said", [(), ("Hel",)], ids=["before the first token", "after it"])
def test_heartbeats_keep_a_silent_stream_alive(engine, front, monkeypatch, said):
    monkeypatch.setattr(stream, "HEARTBEAT_SECONDS", 0.01)
    engine.script(Say(*said, gate := Gate(), "lo"))
    reply = front.begin_chat(stream=True).head()
    received = b""
    while received.count(b"\n: ") < 3:
        received += reply.readline()
    gate.open()
    received += reply.read()
    assert deltas(received) == [*said, "lo"]
    assert events(received)[-1] == "[DONE]"


def test_one_deadline_covers_waiting_streaming_and_every_attempt(engine, serve):
    front = serve(live={"limits": {"maxConcurrency": 3, "requestTimeoutSeconds": 1}, "guided": {"maxAttempts": 10}})
    engine.default = lambda body: Say(Pause(0.3), "b") if engine.grammar_in(body) else Say("Hel", Gate())
    # On a machine that stalls, a stream's second may be over before it has opened.
    streamed = until(lambda: (head := front.begin_chat(stream=True).head()).status == 200 and head)
    for client in (front.begin_chat(regex="a"), front.begin_chat(), front.begin_chat()):
        reply = client.reply()
        assert error_of(reply) == (504, "timeout")
        assert "requestTimeoutSeconds" in reply.text
    assert events(streamed.read())[-1]["error"]["code"] == "timeout"
    until(lambda: engine.active == 0)
