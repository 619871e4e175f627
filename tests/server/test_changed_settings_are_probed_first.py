import itertools
import json
from unittest import mock

import pytest

from tests.support.background import until
from tests.support.front import FrontProcess, LocalFront, error_of
from tests.support.script import Cut, Fail, Forever, Gate, Pause, Say
from textgen_runtime.constraints.types import Busy
from textgen_runtime.http.budget import Account
from textgen_runtime.protocol.pod import LiveConfig, digest, last_good_name
from textgen_runtime.server import live

PROBED = {"builtin": False, "probes": [{"name": "greeting", "prompt": "Greet me.", "expectRegex": "Hello"}]}


def defaults(**fields):
    return {"generation": {"defaults": fields}}


def preset(**fields):
    return {"generation": {"presets": [{"name": "a", **fields}]}}


OLD, NEW, BAD = (defaults(systemPrompt=prompt) for prompt in ("Be old.", "Be new.", "Be rude."))


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(live, "_FIRST_RETRY_SECONDS", 0.02)


@pytest.fixture(autouse=True)
def replies(engine):
    """What the engine says under each system prompt."""
    by_prompt = {"Be rude.": Say("Go away. I was told: Be rude.")}
    engine.default = lambda body: by_prompt.get(opening(body)) or engine.obey(body)
    return by_prompt


@pytest.fixture
def front(serve):
    return serve(live=OLD, warmup=PROBED)


@pytest.fixture
def last_good(tmp_path):
    """The digest of a last-good file."""
    text = json.dumps(OLD | {"limits": {"maxBodyBytes": 2000}})
    (tmp_path / last_good_name("live.json")).write_text(text)
    return digest(text)


def opening(body):
    return body["messages"][0]["content"] if "messages" in body else None


def sent_under(engine, prompt):
    return sum(opening(body) == prompt for body in list(engine.requests))


def callers_get(engine, front):
    """The system prompt of a caller's request."""
    assert front.chat(seed=99).status_code == 200
    return [opening(body) for body in list(engine.requests) if body.get("seed") == 99][-1]


def test_callers_get_new_settings_only_after_the_probes(engine, front, replies):
    old = front.status()["configDigest"]
    replies["Be new."] = Say(gate := Gate(), "Hello")
    new = front.write_live(NEW | {"limits": {"maxBodyBytes": 1024}})
    until(lambda: gate.waiting)
    assert callers_get(engine, front) == "Be old."
    assert error_of(front.chat(user="x" * 1024)) == (413, "request_too_large")
    assert front.status().items() >= {"state": "Ready", "configDigest": old, "inFlight": 0}.items()
    gate.open()
    front.until_status(configDigest=new, rejectedDigest=None)
    assert callers_get(engine, front) == "Be new."


def test_settings_that_fail_a_probe_are_rejected_once_and_their_limits_apply(engine, front, written):
    old = front.status()["configDigest"]
    status = front.until_status(rejectedDigest=front.write_live(BAD), configDigest=old, state="Ready")
    assert "warmup.probes fails: probe greeting expected 'Hello' and got 'Go away." in status["rejection"]
    assert "rude" not in status["rejection"]
    assert callers_get(engine, front) == "Be old."
    until(lambda: "config rejected" in written())
    assert "Go away" not in written()

    engine.requests.clear()
    front.until_status(rejectedDigest=front.write_live(BAD | {"limits": {"maxBodyBytes": 1024}}), configDigest=old)
    assert error_of(front.chat(user="x" * 1024)) == (413, "request_too_large")
    front.reconfigure(OLD | {"limits": {"maxQueue": 1}})
    assert front.status()["rejection"] is None
    assert not engine.requests


def test_a_change_of_guided_alone_is_probed(engine, front):
    front.reconfigure(OLD | {"guided": {"maxAttempts": 1}})
    assert engine.requests[-1]["messages"][-1]["content"] == "Greet me."


def test_a_saturated_replica_takes_a_change(engine, serve):
    tiny = {"limits": {"maxConcurrency": 1, "maxQueue": 0}}
    front = serve(live=tiny, warmup=PROBED)
    engine.script(Say(gate := Gate(), "Hi"))
    front.begin_chat()
    until(lambda: gate.waiting)
    front.reconfigure(NEW | tiny)
    assert error_of(front.chat()) == (429, "overloaded")


def test_a_trial_is_abandoned_for_a_newer_text_and_holds_up_no_keys(engine, serve, replies, tmp_path):
    (keys := tmp_path / "keys").mkdir()
    front = serve(keys=keys)
    replies["Be new."] = Say(gate := Gate(), "Hello")
    front.write_live(NEW)
    until(lambda: gate.waiting)
    (keys / "alice").write_text("key")
    front.until_status(hasKeys=True)
    front.reconfigure(OLD)
    until(lambda: not gate.waiting)


@pytest.mark.parametrize("fault", [Fail(503, "the queue is full"), Fail(429), Cut()], ids=["503", "429", "cut"])
def test_a_passing_fault_is_no_rejection(engine, front, replies, fault):
    replies["Be new."] = Say(fault)
    new = front.write_live(NEW)
    until(lambda: sent_under(engine, "Be new.") >= 5)
    assert front.status()["rejection"] is None
    del replies["Be new."]
    front.until_status(configDigest=new)


def test_a_trial_that_runs_out_of_time_is_begun_again(engine, serve):
    front = serve(warmup={"builtin": False, "timeoutSeconds": 1})
    engine.script(Say(Gate(), "Hello"))
    front.reconfigure(NEW)
    assert sent_under(engine, "Be new.") >= 2  # A stall may cost a later trial its second too.


def test_a_request_that_waits_for_its_turn_gets_the_preset_and_defaults_of_one_config(engine, serve, monkeypatch):
    def settings(number):
        return {"generation": {"defaults": {"seed": number}, "presets": [{"name": "a", "maxTokens": number}]}}

    async def settings_change(*_):
        front._front._pipeline.configure(LiveConfig.model_validate(settings(next(numbers))))

    front, numbers = serve(live=settings(10)), itertools.count(11)
    monkeypatch.setattr(Account, "pace", settings_change)
    front.chat(preset="a").raise_for_status()
    assert engine.requests[-1]["seed"] == engine.requests[-1]["max_tokens"] > 10


def test_a_busy_constraint_pool_is_no_rejection(front):
    constraints = front._front._pipeline.constraints
    with mock.patch.object(constraints, "lower", mock.AsyncMock(side_effect=Busy("try again"))) as lower:
        new = front.write_live(preset(constraint={"regex": "a+"}))
        until(lambda: lower.call_count >= 2)
    front.until_status(configDigest=new)


def test_a_500_is_blamed_on_the_settings_only_if_the_engine_works_without_them(engine, front, replies):
    replies["Be new."] = failure = Say(Fail(500, "cannot sample"))
    working, engine.default = engine.default, lambda body: failure
    new = front.write_live(NEW)
    until(lambda: sent_under(engine, "Be new.") >= 5)
    assert front.status()["rejection"] is None
    engine.default = working
    assert "cannot sample" in front.until_status(rejectedDigest=new)["rejection"]


def test_an_engine_that_dies_in_a_trial_is_warmed_under_the_old_settings(engine, front, replies):
    old = front.status()["configDigest"]
    replies["Be new."] = Say(gate := Gate(), "Hello")
    new = front.write_live(NEW)
    until(lambda: gate.waiting)
    engine.kill()
    front.until_status(state="Starting")
    engine.start()
    front.until_status(state="Ready", configDigest=old, rejection=None)
    assert sent_under(engine, "Be old.") == 2
    gate.open()
    front.until_status(configDigest=new)


def test_settings_that_take_the_engine_down_twice_are_rejected(engine, front, replies):
    old = front.status()["configDigest"]
    replies["Be new."] = Say(Gate(), "Hello")
    new = front.write_live(NEW)
    for trials in (1, 2):
        until(lambda trials=trials: sent_under(engine, "Be new.") == trials)
        engine.kill()
        front.until_status(state="Starting")
        engine.start()
    status = front.until_status(state="Ready", configDigest=old, rejectedDigest=new)
    assert "the engine died or hung" in status["rejection"]


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        (defaults(maxTokens=4096), "generation.defaults.maxTokens"),
        (preset(maxNewTokens=5000), "generation.presets[a].maxNewTokens"),
        (defaults(maxLength=5), "generation.defaults.maxLength"),
        (defaults(systemPrompt="private " * 4096), "generation.defaults.systemPrompt"),
        (preset(systemPrompt="private " * 4096, truncation="auto"), "generation.presets[a].systemPrompt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_settings_that_no_request_could_fit_fail_the_trial_and_warmup(serve, settings, field):
    front = serve(warmup={})
    rejection = front.until_status(rejectedDigest=front.write_live(settings))["rejection"]
    assert field in rejection
    assert "private" not in rejection
    status = serve(state="Failed", warmup={}, live=settings).status()
    assert (status["problem"]["message"], status["rejectedDigest"]) == (rejection, None)


@pytest.mark.parametrize(
    "fields", [{"maxTokens": 4000}, {"maxTokens": 5000, "truncation": "auto"}, {"maxTokens": 5000, "maxLength": 9000}]
)
def test_a_limit_that_fits_or_is_cut_to_fit_is_taken_without_generating_that_much(engine, serve, fields):
    front = serve()
    endless = Say(Forever((" word", Pause(0.01))))
    engine.default = lambda body: endless if body["max_tokens"] > 4 else Say("Hi")
    front.reconfigure(defaults(**fields))
    until(lambda: engine.abandoned == 1)


@pytest.mark.parametrize(
    ("kind", "unusable"),
    [(FrontProcess, BAD), (LocalFront, "{"), (LocalFront, preset(constraint={"regex": "(a"}))],
    ids=["a failed probe", "not JSON", "a malformed constraint"],
)
def test_a_starting_pod_falls_back_on_the_last_good_settings(engine, serve, last_good, kind, unusable):
    front = serve(kind, live=unusable, warmup=PROBED)
    status = front.status()
    assert (status["configDigest"], status["rejectedDigest"]) == (last_good, digest(front.live_file.read_text()))
    assert callers_get(engine, front) == "Be old."
    assert front.chat(user="x" * 2000).status_code == (413 if unusable == "{" else 200)

    front.write_live(front.last_good_file.read_text())
    front.until_status(configDigest=last_good, rejectedDigest=None, rejection=None)


@pytest.mark.usefixtures("last_good")
def test_a_starting_pod_prefers_live_settings_that_pass(engine, serve):
    assert callers_get(engine, serve(live=NEW, warmup=PROBED)) == "Be new."


@pytest.mark.usefixtures("last_good")
def test_a_model_that_fails_under_any_settings_rejects_none(engine, serve):
    engine.default = lambda body: Say("Go away.")
    status = serve(state="Failed", live=NEW, warmup=PROBED).status()
    assert (status["problem"]["reason"], status["rejectedDigest"]) == ("ProbeFailed", None)


def test_a_starting_pod_serves_the_last_good_settings_while_the_live_ones_get_no_verdict(serve, replies, last_good):
    replies["Be new."] = Say(Cut())
    front = serve(live=NEW)
    assert front.status().items() >= {"configDigest": last_good, "rejection": None}.items()
    del replies["Be new."]
    front.reconfigure(NEW)


def test_a_live_file_that_comes_late_is_picked_up(engine, tmp_path, last_good):
    front = LocalFront(engine.url, tmp_path, warmup=PROBED)
    front.live_file.unlink()
    with front:
        front.until_status(state="Ready", configDigest=last_good, rejectedDigest=None)
        front.reconfigure(NEW)


def test_a_pod_that_warms_again_falls_back_too(engine, serve, replies, last_good):
    front = serve(live=NEW, warmup=PROBED)
    new = front.status()["configDigest"]
    engine.kill()
    front.until_status(state="Starting")
    replies["Be new."] = Say("Go away.")
    engine.start()
    front.until_status(state="Ready", configDigest=last_good, rejectedDigest=new)
