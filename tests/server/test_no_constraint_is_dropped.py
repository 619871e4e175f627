import json

import pytest

from tests.server.routes import ROUTES, ask, text_of
from tests.support.front import error_of
from tests.support.script import Say

SCHEMA = {"enum": ["json"]}
SPELLINGS = [
    ({"response_format": {"type": "json_object"}}, "{}"),
    ({"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}}, '"json"'),
    ({"structured_outputs": {"choice": ['正面 "🙂"\n']}}, '正面 "🙂"\n'),
    ({"structured_outputs": {"regex": "a{3}"}}, "aaa"),
    ({"structured_outputs": {"json": SCHEMA}}, '"json"'),
    ({"structured_outputs": {"json": json.dumps(SCHEMA), "regex": None}}, '"json"'),
    ({"structured_outputs": {"json_object": True}}, "{}"),
    ({"structured_outputs": {"grammar": 'start: "lark"'}}, "lark"),
    ({"guided_choice": ["a+b"]}, "a+b"),
    ({"guided_regex": "a{3}"}, "aaa"),
    ({"guided_json": SCHEMA}, '"json"'),
    ({"guided_grammar": 'root ::= "gbnf"'}, "gbnf"),
    ({"regex": "a{3}"}, "aaa"),
    ({"json_schema": json.dumps(SCHEMA)}, '"json"'),
    ({"ebnf": 'root ::= "gbnf"'}, "gbnf"),
    ({"guided_json": SCHEMA, "json_schema": json.dumps(SCHEMA, indent=2)}, '"json"'),
]
EVERY_FIELD = {name for fields, _ in SPELLINGS for name in fields}


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_spelling_reaches_the_engine_in_the_one_that_it_honours(engine, front, route):
    """The scripted engine says a grammar's shortest text, so the answer shows which grammar it got."""
    for fields, answer in SPELLINGS:
        for stream in (False, True):
            assert text_of(ask(front, route, stream=stream, **fields)) == answer, fields
            assert len(EVERY_FIELD.intersection(engine.requests[-1])) == 1


def test_the_responses_api_has_a_spelling_of_its_own(front):
    form = {"type": "json_schema", "name": "a", "schema": SCHEMA}
    assert text_of(ask(front, "/v1/responses", text={"format": form})) == '"json"'
    assert error_of(ask(front, "/v1/responses", text={"format": form}, regex="a")) == (400, "invalid_constraint")


@pytest.mark.parametrize("route", ROUTES)
def test_an_unusable_constraint_is_refused_before_the_engine_sees_it(engine, front, route):
    unusable = [
        {"regex": "a", "guided_regex": "b"},
        {"guided_json": {"const": 1}, "json_schema": {"const": True}},
        {"guided_choice": ["a"], "response_format": {"type": "json_object"}},
        {"structured_outputs": {"regex": "a", "choice": ["a"]}},
        {"structured_outputs": {}},
        {"response_format": {"type": "json_schema"}},
        {"guided_choice": []},
        {"guided_choice": "a"},
        {"regex": "(a"},
        {"ebnf": "root ::= root"},
        {"ebnf": ""},
        {"guided_json": {"$ref": "other.json"}},
    ]
    for fields in unusable:
        reply = ask(front, route, stream=True, **fields)
        assert error_of(reply) == (400, "invalid_constraint"), fields
        assert reply.json()["error"]["param"].partition(".")[0] in fields
    assert not engine.requests


@pytest.mark.parametrize("route", ROUTES)
def test_what_would_escape_the_check_or_reach_into_the_engine_is_refused(engine, front, route):
    always = ["structural_tag", "kv_transfer_params", "lora_path", "custom_logit_processor", "rid", "guided_other"]
    refused = [{name: "x"} for name in always]
    refused += [{"no_repeat_ngram_size": 3}, {"best_of": 2}, {"response_format": {"type": "structural_tag"}}]
    refused += [{name: True, "regex": "a"} for name in ("echo", "ignore_eos", "min_tokens", "continue_final_message")]
    for fields in refused:
        reply = ask(front, route, **fields)
        assert error_of(reply) == (400, "unsupported_parameter"), fields
        assert next(iter(fields)) in reply.json()["error"]["message"]
    assert not engine.requests


@pytest.mark.parametrize("route", ROUTES)
def test_other_fields_pass_through_and_unused_ones_are_harmless(engine, front, route):
    passed = {"logit_bias": {"7": -1.5}, "ignore_eos": True, "tomorrows_option": [1, {"a": None}]}
    assert ask(front, route, **passed, lora_path=None, best_of=1, no_repeat_ngram_size=0, regex=None).is_success
    assert engine.requests[-1].items() >= passed.items()
    assert not {"lora_path", "best_of", "regex"} & engine.requests[-1].keys()


def test_sound_is_refused(engine, front):
    parts = [{"type": "text", "text": "What is it?"}, {"type": "input_audio", "input_audio": {"data": ""}}]
    reply = front.chat(messages=[{"role": "user", "content": parts}])
    assert (error_of(reply), reply.json()["error"]["param"]) == (
        (400, "unsupported_parameter"),
        "messages[0].content[1]",
    )
    assert not engine.requests


def test_a_constraint_beside_its_place_is_refused(engine, front):
    misplaced = [
        front.chat(response_format={"type": "json_object", "value": SCHEMA}),
        front.chat(response_format={"type": "json_object", "json_schema": SCHEMA}),
        front.chat(response_format={"type": "text", "regex": "a"}),
        front.chat(json_schema={"name": "a", "schema": SCHEMA}),
        front.chat(structured_output={"choice": ["a"]}),
        ask(front, "/v1/responses", text={"type": "json_schema", "schema": SCHEMA}),
        front.api.post("/generate", json={"text": "Hello", "sampling_params": {"preset": "mood"}}),
    ]
    assert [reply.status_code for reply in misplaced] == [400] * len(misplaced)
    assert not engine.requests


@pytest.mark.parametrize("waits", [False, True], ids=["no parser", "a reasoning parser"])
def test_a_raw_prompt_is_refused_where_the_engine_would_wait_for_the_end_of_thinking(engine, serve, tmp_path, waits):
    (tmp_path / "tokenizer.json").write_text(json.dumps({"added_tokens": [{"content": "</think>"}]}))
    if waits:
        engine.default = lambda body: engine.obey(body) if "</think>" in body.get("prompt", "</think>") else Say("So")
    front = serve(weights_dir=str(tmp_path))
    for route in ("/v1/completions", "/generate"):
        assert error_of(ask(front, route, regex="a")) == ((400, "unsupported_parameter") if waits else (200, None))
        assert ask(front, route).is_success
    assert text_of(ask(front, "/v1/completions", prompt="Hello<think></think>", regex="a")) == "a"
    assert text_of(front.chat(regex="a")) == "a"
