"""The front loads, warms and unloads what the fetcher delivers, and lets no caller meet the wrong weights."""

import pytest

from testbed.lora import write_adapter
from tests.support.background import until
from tests.support.front import HELLO, error_of
from tests.support.lora import pin
from tests.support.script import Gate, Say
from textgen_runtime.protocol.adapters import Delivery
from textgen_runtime.protocol.weights import Failure, Reason
from textgen_runtime.server import adapter_keeper
from textgen_runtime.weights.adapter_fetcher import post
from textgen_runtime.weights.usage import is_held

SQL, NEW_SQL, CHAT = pin("sql"), pin("sql", "c2"), pin("chat")
BASE = "Hello there."


@pytest.fixture(autouse=True)
def _as_in_a_quick_pod(monkeypatch):
    monkeypatch.setattr(adapter_keeper, "POLL_SECONDS", 0.02)
    monkeypatch.setenv("SGLANG_ADMIN_API_KEY", "shared with the engine")


@pytest.fixture
def board(tmp_path):
    (folder := tmp_path / "board").mkdir()
    return folder


@pytest.fixture
def deliver(board):
    def deliver(pin, **scripted):
        folder = write_adapter(board / pin.id, hidden=8, scripted={"says": f"{pin.name} {pin.commit}"} | scripted)
        post(board, pin.id, Delivery(folder=str(folder)))

    return deliver


@pytest.fixture
def front(serve, board, deliver):
    deliver(SQL)
    return serve(adapters_dir=str(board), live=live(SQL))


def live(*pins, earlier=(), **rest):
    adapters, fallbacks = ([each.model_dump(mode="json") for each in some] for some in (pins, earlier))
    return {"adapters": adapters, "fallbackAdapters": fallbacks, **rest}


def said(front, model, **fields):
    return front.chat(model=model, **fields).raise_for_status().json()["choices"][0]["message"]["content"]


def listed(front):
    return [card["id"] for card in front.api.get("/v1/models").json()["data"]]


def report(front, pin, state):
    def matching():
        reports = front.status()["adapterReports"]
        return next((each for each in reports if (each["id"], each["state"]) == (pin.id, state)), None)

    return until(matching)


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_a_pod_is_ready_with_its_adapters_and_each_route_reaches_them(front):
    assert (listed(front), front.status()["adapters"]) == (["smol", "sql"], ["sql"])
    assert (said(front, "sql"), said(front, "smol")) == ("sql c1", BASE)
    for route, fields in {
        "/v1/completions": {"prompt": "Hi"},
        "/v1/responses": {"input": "Hi"},
        "/v1/messages": {"messages": HELLO, "max_tokens": 9},
        "/v1/chat/completions": {"messages": HELLO, "stream": True},
    }.items():
        reply = front.api.post(route, json={"model": "sql", **fields})
        assert "sql c1" in reply.text, route
        assert SQL.id not in reply.text
    assert error_of(front.chat(model=SQL.id)) == (404, "model_not_found")
    until(lambda: front.metric("textgen_adapter_ready", adapter="sql"))
    said(front, "sql")
    until(lambda: front.metric("textgen_adapter_requests_total", adapter="sql", code="ok"))


def test_a_prompt_that_is_only_read_is_read_under_its_adapter(front, engine):
    """SGLang's client scores the choices of `select` so."""
    asked = {"model": "sql", "text": "Hi", "sampling_params": {"max_new_tokens": 0}}
    front.api.post("/generate", json=asked).raise_for_status()
    assert engine.requests[-1]["model"] == SQL.id
    front.reconfigure(live())
    until(lambda: not engine.adapters)


def test_an_adapter_is_listed_only_once_it_is_warm_and_goes_with_its_series(front, engine, deliver, board):
    front.reconfigure(live(SQL, CHAT))
    assert error_of(front.chat(model="chat")) == (503, "not_ready")
    engine.default = lambda body: Say(gate, "warm") if CHAT.id in body["model"] else engine.obey(body)
    gate = Gate()
    deliver(CHAT)
    until(lambda: gate.waiting)
    assert (listed(front), said(front, "sql")) == (["smol", "sql"], "sql c1")
    gate.open()
    until(lambda: "chat" in listed(front))
    assert is_held(Delivery.path(board, CHAT.id))

    front.reconfigure(live(SQL))
    assert error_of(front.chat(model="chat")) == (404, "model_not_found")
    until(lambda: list(engine.adapters) == [SQL.id] and not is_held(Delivery.path(board, CHAT.id)))
    until(lambda: all(each.labels.get("adapter") != "chat" for each in front.samples()))


def test_old_weights_answer_until_the_new_are_warm_and_stay_for_their_requests(front, engine, deliver):
    front.reconfigure(live(NEW_SQL, earlier=[SQL]))
    assert said(front, "sql") == "sql c1"
    engine.script(Say(gate := Gate(), "from before"))
    under_way = front.begin_chat(model="sql")
    until(lambda: gate.waiting)

    deliver(NEW_SQL)
    report(front, NEW_SQL, "Ready")
    front.reconfigure(live(NEW_SQL))
    assert said(front, "sql") == "sql c2"
    assert list(engine.adapters) == [SQL.id, NEW_SQL.id], "two names, so that they share no cached prefix"
    gate.open()
    assert "from before" in under_way.reply().text
    until(lambda: list(engine.adapters) == [NEW_SQL.id])


def test_a_pod_that_starts_while_new_weights_fail_serves_the_earlier_ones(serve, board, deliver):
    deliver(SQL)
    post(board, NEW_SQL.id, Delivery(failure=Failure.of(Reason.MODEL_NOT_FOUND, "hf://org/private: gone")))
    front = serve(adapters_dir=str(board), live=live(NEW_SQL, earlier=[SQL]))
    assert said(front, "sql") == "sql c1"
    assert report(front, NEW_SQL, "Failed")["failure"]["reason"] == "ModelNotFound"


@pytest.mark.parametrize(
    ("scripted", "reason"),
    [({"fault": "size mismatch"}, "LoadFailed"), ({"logprob": -1}, "NoEffect"), ({"logprob": None}, "WarmupFailed")],
)
def test_a_broken_adapter_is_refused_by_name_and_harms_no_other(serve, engine, board, deliver, scripted, reason):
    deliver(SQL)
    deliver(CHAT, **scripted)
    front = serve(adapters_dir=str(board), live=live(CHAT, SQL), warmup={"builtin": True})
    assert report(front, CHAT, "Failed")["failure"]["reason"] == reason
    refused = front.chat(model="chat")
    assert (refused.status_code, f"chat could not be loaded ({reason})" in refused.text) == (503, True)
    assert (listed(front), said(front, "sql"), said(front, "smol")) == (["smol", "sql"], "sql c1", BASE)
    until(lambda: list(engine.adapters) == [SQL.id])


def test_a_new_engine_gets_all_again_but_the_one_that_killed_the_last(front, engine, deliver):
    deliver(CHAT, fault="dies")
    front.reconfigure(live(CHAT, SQL))
    assert front.until_status(state="Starting")["adapters"] == []
    engine.start()
    front.until_status(state="Ready")
    assert said(front, "sql") == "sql c1"
    assert report(front, CHAT, "Failed")["failure"]["reason"] == "EngineLost"


def test_a_restarted_front_takes_over_what_the_engine_has(serve, engine, board, deliver):
    deliver(SQL)
    engine.adapters |= {SQL.id: {"says": "kept"}, CHAT.id: {}}
    assert said(serve(adapters_dir=str(board), live=live(SQL)), "sql") == "kept"
    assert list(engine.adapters) == [SQL.id]


def test_a_preset_names_an_adapter_and_an_adapter_takes_a_preset(front, engine, deliver):
    presets = [{"name": "talk", "adapter": "chat"}, {"name": "short", "maxTokens": 7}]
    front.reconfigure(live(SQL, CHAT, generation={"presets": presets}))
    assert listed(front) == ["smol", "smol@short", "sql"]
    assert error_of(front.chat(model="smol@talk")) == (503, "not_ready")
    deliver(CHAT)
    until(lambda: "smol@talk" in listed(front))
    assert said(front, "smol@talk") == said(front, "smol", preset="talk") == "chat c1"
    assert (said(front, "sql@short"), engine.requests[-1]["max_tokens"]) == ("sql c1", 7)
    assert error_of(front.chat(model="sql@talk")) == (400, "invalid_request")


def test_new_weights_must_pass_the_probes_of_their_presets(serve, board, deliver):
    deliver(SQL)
    deliver(NEW_SQL)
    generation = {"presets": [{"name": "query", "adapter": "sql"}]}
    probe = {"name": "select", "prompt": "Hi", "preset": "query", "expectRegex": "c1"}
    warmup = {"builtin": False, "probes": [probe]}
    front = serve(adapters_dir=str(board), live=live(SQL, generation=generation), warmup=warmup)
    front.reconfigure(live(NEW_SQL, earlier=[SQL], generation=generation))
    assert report(front, NEW_SQL, "Failed")["failure"]["reason"] == "ProbeFailed"
    assert said(front, "smol@query") == "sql c1"
