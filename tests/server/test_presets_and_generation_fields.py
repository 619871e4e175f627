import json

import pytest

from tests.server.routes import ROUTES, ask, text_of
from tests.support.background import until
from tests.support.front import HELLO, error_of
from tests.support.script import Forever, Say, Think

LIVE = {
    "generation": {
        "defaults": {"temperature": 0.7, "topP": 0.7, "topK": 7, "maxNewTokens": 70},
        "presets": [
            {"name": "a", "temperature": 0.1, "topP": 0.1, "maxCompletionTokens": 10, "seed": 1},
            {"name": "b", "seed": 2},
            {"name": "mood", "systemPrompt": "Classify.", "constraint": {"choice": ["正面"]}, "seed": 3},
        ],
    }
}


@pytest.fixture
def front(serve):
    return serve(live=LIVE)


@pytest.mark.parametrize("route", ROUTES)
def test_the_request_wins_then_the_preset_the_defaults_and_the_model(engine, serve, tmp_path, route):
    (tmp_path / "generation_config.json").write_text(json.dumps({"top_k": 50, "repetition_penalty": 1.1}))
    front = serve(live=LIVE, weights_dir=str(tmp_path))
    ask(front, route, preset="a", temperature=0).raise_for_status()
    expected = {"temperature": 0, "top_p": 0.1, "max_tokens": 10, "top_k": 7, "repetition_penalty": 1.1}
    assert engine.requests[-1].items() >= (expected | {"model": "inner"}).items()


def test_a_preset_is_chosen_by_field_then_header_then_model_name(engine, front):
    front.chat({"x-textgen-preset": "b"}, model="smol@mood", preset="a")
    front.chat({"x-textgen-preset": "b"}, model="smol@mood")
    assert front.chat(model="smol@mood").json()["model"] == "smol@mood"
    assert [body["seed"] for body in engine.requests] == [1, 2, 3]
    listed = [card["id"] for card in front.api.get("/v1/models").json()["data"]]
    assert listed == ["smol", "smol@a", "smol@b", "smol@mood"]


def test_an_unknown_preset_or_model_is_refused_with_what_there_is(front):
    for reply in (front.chat(preset="c"), front.chat({"x-textgen-preset": "c"}), front.chat(model="smol@c")):
        assert error_of(reply) == (400, "unknown_preset")
        assert "a, b, mood" in reply.text
    for name in ("gpt-4", "inner", "other@a"):
        assert error_of(front.chat(model=name)) == (404, "model_not_found")


def test_a_presets_system_prompt_and_constraint_give_way_to_the_requests(engine, front):
    assert text_of(front.chat(preset="mood", describe_constraint=False)) == "正面"
    assert engine.requests[-1]["messages"] == [{"role": "system", "content": "Classify."}, *HELLO]
    own = [{"role": "system", "content": "Mine."}, *HELLO]
    assert text_of(front.chat(preset="mood", messages=own, regex="x")) == "x"
    assert engine.requests[-1]["messages"] == own


@pytest.mark.parametrize("route", ROUTES)
def test_the_spellings_of_the_token_limit_are_one_field(engine, front, route):
    names = ["max_tokens", "max_completion_tokens", "max_new_tokens"]
    for fields in [*({name: 33} for name in names), dict.fromkeys(names, 33)]:
        ask(front, route, **fields).raise_for_status()
        assert {name: engine.requests[-1][name] for name in names & engine.requests[-1].keys()} == {"max_tokens": 33}
    assert error_of(ask(front, route, max_tokens=1, max_new_tokens=2)) == (400, "invalid_request")


def test_do_sample_false_is_greedy_and_says_what_it_overrides(engine, serve):
    front = serve()
    assert "x-textgen-notice" not in front.chat(do_sample=False).headers
    for stream in (False, True):
        notice = front.chat(do_sample=False, temperature=0.9, top_p=0.5, stream=stream).headers["x-textgen-notice"]
        assert "temperature, top_p" in notice
    assert [body["temperature"] for body in engine.requests] == [0, 0, 0]


def test_sglangs_name_for_the_seed_is_the_seed(engine, front):
    ask(front, "/generate", preset="a", sampling_seed=7, n=2).raise_for_status()
    assert {body["seed"] for body in engine.requests} == {7, 8}


def test_a_value_out_of_range_is_refused_by_name(front):
    for name, value in {"temperature": -1, "top_p": 0, "max_tokens": 0, "n": 1000, "seed": 2**70, "stop": [""]}.items():
        reply = front.chat(**{name: value})
        assert error_of(reply) == (400, "invalid_request")
        assert reply.json()["error"]["param"].startswith(name)


def test_max_length_counts_the_prompt(engine, front):
    used = front.api.post("/tokenize", json={"messages": HELLO}).json()["count"]
    front.chat(max_length=used + 5)
    front.chat(max_length=used + 5, max_tokens=3)
    assert [body["max_tokens"] for body in engine.requests] == [5, 3]
    assert error_of(front.chat(max_length=used)) == (400, "context_length_exceeded")


def test_stop_on_loop_ends_a_reply_that_repeats_itself_and_no_other(engine, front):
    engine.script(Say("Well: ", Forever(("I am", " sure", ". "))))
    (choice,) = front.chat(stop_on_loop=True).json()["choices"]
    assert choice["finish_reason"] == "length"
    assert 40 < len(choice["message"]["content"]) < 1000
    until(lambda: engine.abandoned)
    engine.script(Say(Forever((Think("Or is it? "),))))
    assert front.chat(stop_on_loop=True).json()["choices"][0]["finish_reason"] == "length"
    engine.script(Say(*(f"Line {number} is much like the one before.\n" for number in range(100))))
    assert front.chat(stop_on_loop=True).json()["choices"][0]["finish_reason"] == "stop"


def test_text_generation_uses_the_chat_template_unless_told_not_to(engine, front):
    reply = ask(front, "/v1/text-generation").json()
    assert (reply["text"], reply["finish_reason"], reply["usage"]["completion_tokens"]) == ("Hello there.", "stop", 2)
    ask(front, "/v1/text-generation", raw=True)
    assert (engine.requests[0]["messages"], engine.requests[1]["prompt"]) == (HELLO, "Hello")
