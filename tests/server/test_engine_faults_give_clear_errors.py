import signal
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.background import until
from tests.support.front import HELLO, FrontProcess, LocalFront, deltas, error_of, events, request_bytes
from tests.support.script import Cut, Fail, Forever, Gate, Pause, Say
from tests.support.scripted_engine import ScriptedEngine
from tests.support.watchdog import watchdog_of

both_engines = pytest.mark.parametrize("dialect", ["vllm", "sglang"])
HANG_SECONDS = 1.5


def ended_with(stream):
    """The code of a stream's error, having made sure that nothing in it looks like success."""
    *before, last = events(stream)
    assert not any(choice["finish_reason"] for chunk in before for choice in chunk["choices"])
    return last["error"]["code"]


@both_engines
def test_an_error_before_the_first_token_keeps_its_status(engine, front):
    cases = {
        (502, "engine_error"): Fail(500, "CUDA error"),
        (400, "invalid_request"): Fail(400, "logit_bias is out of range"),
        (400, "context_length_exceeded"): Fail(400, "The input is longer than the model's context length"),
    }
    for stream in (False, True):
        for expected, failure in cases.items():
            engine.script(Say(failure))
            reply = front.chat(stream=stream)
            assert error_of(reply) == expected
            assert failure.message in reply.json()["error"]["message"]
            assert set(reply.json()["error"]) == {"message", "type", "param", "code"}


def test_an_error_that_is_the_first_event_of_a_stream_gets_a_status_too(engine, front):
    engine.script(Say("", Fail(400, "bad grammar")))
    assert error_of(front.chat(stream=True)) == (400, "invalid_request")


@pytest.mark.parametrize(
    ("steps", "finish"),
    [((Fail(),), "stop"), ((Cut(),), "stop"), ((), "abort"), ((), "error"), ((), None)],
    ids=["error", "cut", "abort", "finish reason error", "no finish reason"],
)
def test_a_reply_that_breaks_off_is_never_a_success(engine, front, steps, finish):
    gate = Gate()
    engine.default = lambda body: Say("Hel", gate, *steps, finish=finish)
    stream = front.begin_chat(stream=True).head()
    gate.open()
    assert ended_with(stream.read()) == "engine_error"
    assert error_of(front.chat()) == (502, "engine_error")
    assert front.metric("textgen_stream_errors_total", code="engine_error") == 1


def test_the_engines_own_loop_detector_counts_as_a_cut(engine, front):
    engine.script(Say("la la la", finish="repetition"))
    assert front.chat().json()["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("size", [1, 2, 7])
def test_characters_split_across_reads_arrive_whole(engine, front, size):
    pieces = ["正面", "🙂", "\u2028é", "data: [DONE]\n\n"]
    engine.default = lambda body: Say(*pieces, split=size)
    assert deltas(front.chat(stream=True)) == pieces
    assert front.chat().json()["choices"][0]["message"]["content"] == "".join(pieces)


def test_a_connection_that_the_engine_just_closed_costs_no_request(engine, front):
    engine.drops_reused_connections = True
    assert [front.chat(stream=number % 2 == 0).status_code for number in range(10)] == [200] * 10
    assert engine.dropped >= 5
    assert len(engine.requests) == 10
    assert front.status()["state"] == "Ready"


def test_a_killed_engine_fails_what_it_held_and_is_warmed_again(engine, serve):
    front = serve(live={"limits": {"maxConcurrency": 2}})
    engine.script(*[Say("Hel", gate := Gate())] * 2)
    whole, stream = front.begin_chat(), front.begin_chat(stream=True).head()
    until(lambda: gate.waiting == 2)
    queued = front.begin_chat()
    front.until_status(queued=1)

    engine.kill()
    assert error_of(whole.reply()) == (502, "engine_error")
    assert ended_with(stream.read()) == "engine_error"
    assert error_of(queued.reply()) in [(502, "engine_error"), (503, "not_ready")]
    front.until_status(state="Starting", inFlight=0)
    assert front.admin.get("/readyz").status_code == 503

    engine.script(Say(warming := Gate(), "Hi"))
    engine.start()
    until(lambda: warming.waiting)
    assert error_of(front.chat()) == (503, "not_ready")
    warming.open()
    front.until_status(state="Ready")
    assert front.chat().status_code == 200


@both_engines
def test_so_is_one_that_restarts_between_two_health_checks(engine, serve, tmp_path):
    front = serve(FrontProcess, weights_dir=str(tmp_path))
    front.process.send_signal(signal.SIGSTOP)
    engine.kill()
    with ScriptedEngine(engine.dialect, port=engine.port) as new:
        new.script(Say(warming := Gate(), "Hi"))
        front.process.send_signal(signal.SIGCONT)
        until(lambda: warming.waiting)
        assert error_of(front.chat()) == (503, "not_ready")
        warming.open()
        front.until_status(state="Ready")


def test_an_address_that_others_run_may_lead_to_another_engine_each_time(engine, serve):
    front = serve(FrontProcess)
    front.process.send_signal(signal.SIGSTOP)
    engine.kill()
    with ScriptedEngine(engine.dialect, port=engine.port) as other:
        front.process.send_signal(signal.SIGCONT)
        until(lambda: other.health_checks > 3)
        assert front.status()["state"] == "Ready"
        assert not other.requests


@pytest.mark.usefixtures("held_watchdog")
def test_a_stopped_process_is_called_hung(tmp_path):
    argv = [sys.executable, "-m", "tests.support.scripted_engine", "--token-seconds=0.01"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]) as process:
        try:
            url = process.stdout.readline().strip()
            with LocalFront(url, tmp_path, hang_seconds=HANG_SECONDS, warmup={"builtin": False}) as front:
                front.until_status(state="Ready")
                stream = front.begin_chat(stream=True, max_tokens=100_000).head()
                process.send_signal(signal.SIGSTOP)
                watchdog_of(front).is_patient = False
                assert ended_with(stream.read()) == "engine_error"
                assert front.until_status(state="Failed")["problem"]["reason"] == "EngineHung"
                assert front.admin.get("/engine/alive").status_code == 503

                watchdog_of(front).is_patient = True
                process.send_signal(signal.SIGCONT)
                front.until_status(state="Ready")
                until(lambda: front.admin.get("/engine/alive").status_code == 200)
        finally:
            process.kill()


@pytest.mark.parametrize("patient", [True, False], ids=["a client waits", "every client gives up"])
@pytest.mark.usefixtures("held_watchdog")
def test_a_dead_device_behind_a_healthy_route_is_called_hung(engine, serve, patient):
    front = serve(hang_seconds=HANG_SECONDS)
    engine.freeze()
    client = front.begin_chat()
    watchdog_of(front).trials.open()
    if patient:
        assert error_of(client.reply()) == (502, "engine_error")
    else:
        until(lambda: engine.active)
        client.close()
    assert front.until_status(state="Failed")["problem"]["reason"] == "EngineHung"
    probes = [
        front.admin.get(path).status_code for path in ("/healthz", "/readyz", "/engine/alive", "/engine/released")
    ]
    assert probes == [200, 503, 503, 200]

    engine.kill()  # as the kubelet does
    front.until_status(state="Starting")
    engine.start()
    front.until_status(state="Ready", problem=None)
    until(lambda: front.admin.get("/engine/alive").status_code == 200)


@pytest.mark.usefixtures("held_watchdog")
def test_a_full_engine_that_is_slow_is_not_called_hung(engine, serve):
    """The reply is not streamed and the front's own probe has to wait, so only the engine's counters move."""
    front = serve(hang_seconds=HANG_SECONDS)
    engine.script(Say(Forever((" word", Pause(0.05)))))
    engine.default = lambda body: Say(Gate())
    front.begin_chat()
    until(lambda: engine.active)
    watchdog_of(front).trials.open()
    until(lambda: len(engine.requests) >= 3 or front.status()["state"] != "Ready")  # the first probe has been judged
    assert front.status().items() >= {"state": "Ready", "inFlight": 1}.items()


class _Reading(ScriptedEngine):
    """As vLLM in a long prompt: nothing is sent or counted, and other requests wait, while the cache fills."""

    fills, used = True, 0

    async def _metrics(self, request):
        self.used += self.fills / 1000
        return web.Response(text=f'vllm:prompt_tokens_total 7\nvllm:kv_cache_usage_perc{{engine="0"}} {self.used}\n')


@pytest.mark.usefixtures("held_watchdog")
def test_a_long_prompt_is_waited_for_while_the_cache_fills_and_no_longer(tmp_path):
    settings = {"hang_seconds": HANG_SECONDS, "warmup": {"builtin": False}}
    with _Reading() as engine, LocalFront(engine.url, tmp_path, **settings) as front:
        front.until_status(state="Ready")
        engine.freeze()
        engine.requests.clear()
        client = front.begin_chat()
        watchdog_of(front).trials.open()
        until(lambda: len(engine.requests) >= 4 or front.status()["state"] != "Ready")  # two probes have been judged
        assert front.status().items() >= {"state": "Ready", "inFlight": 1}.items()
        engine.fills = False
        assert error_of(client.reply()) == (502, "engine_error")
        assert "engine.hangSeconds" in front.until_status(state="Failed")["problem"]["message"]


class _Unwell(ScriptedEngine):
    """Once it has `checks`, each health check waits at the next of these gates, and fails."""

    checks = None

    async def _health(self, request):
        if self.checks:
            await self.checks.pop(0).passed()
            self.health = 503
        return await super()._health(request)


def test_a_failing_health_route_does_not_cut_replies_that_still_flow(tmp_path):
    rounds, last_check = [(Gate(), Gate()) for _ in range(3)], Gate()
    with _Unwell() as engine, LocalFront(engine.url, tmp_path, warmup={"builtin": False}) as front:
        front.until_status(state="Ready")
        engine.script(Say("One", *(step for _, token in rounds for step in (token, " word")), Gate()))
        stream = front.begin_chat(stream=True).head()
        engine.checks = [*(check for check, _ in rounds), last_check]
        for check, token in rounds:
            until(lambda check=check: check.waiting)
            token.open()
            assert any(b"word" in line for line in stream)
            check.open()
        until(lambda: last_check.waiting)
        assert front.status().items() >= {"state": "Ready", "inFlight": 1}.items()

        last_check.open()
        assert ended_with(stream.read()) == "engine_error"


def test_a_replica_without_its_engine_sends_kept_connections_away(engine, serve):
    """A Service routes only new connections, so a kept one would be refused here until the engine was back."""
    front = serve()
    with front.connect() as connection:
        connection.send(request_bytes({"messages": HELLO}))
        assert connection.reply().status_code == 200
        engine.kill()
        front.until_status(state="Starting")
        connection.send(request_bytes({"messages": HELLO}))
        refused = connection.reply()
        assert (error_of(refused), refused.headers.get("connection")) == ((503, "not_ready"), "close")
        assert connection.is_closed()


@pytest.mark.usefixtures("held_watchdog")
def test_so_does_one_whose_engine_hung_while_the_request_was_queued(engine, serve):
    front = serve(hang_seconds=HANG_SECONDS, live={"limits": {"maxConcurrency": 1}})
    engine.freeze()
    held = front.begin_chat()
    until(lambda: engine.active)
    with front.connect() as connection:
        connection.send(request_bytes({"messages": HELLO}))
        front.until_status(queued=1)
        watchdog_of(front).trials.open()
        refused = connection.reply()
    assert error_of(held.reply()) == (502, "engine_error")
    assert (error_of(refused), refused.headers.get("connection")) == ((503, "not_ready"), "close")
