"""The model is told its constraint, may begin with a space, and can have whole choices scored."""

import json
import math

import pytest

from tests.server.routes import ROUTES, ask, ending_of, text_of
from tests.support.front import HELLO, deltas, error_of
from tests.support.script import Gate, Say
from textgen_runtime.constraints import grammar

COLOURS = ["Red", "Green", "Blue"]
PERSON = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {"age": {"type": "integer", "description": "In whole years"}},
}


def asked(engine):
    return [message["content"] for message in engine.requests[-1]["messages"]]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("constraint", "said", "answer"),
    [
        ({"guided_choice": COLOURS}, [" Red"], "Red"),
        ({"guided_choice": COLOURS}, [" ", "Red"], "Red"),
        ({"guided_choice": [" Red", "Green"]}, [" R", "ed"], " Red"),
        ({"guided_choice": [" Red", "Green"]}, [" Green"], "Green"),
        ({"guided_choice": [" Red wine", "Red"]}, [" Red", " wine"], " Red wine"),
        ({"regex": " [a-z]+"}, [" a", "b"], " ab"),
        ({"regex": " [a-z]+"}, [" ", " a"], " a"),
        ({"regex": "[a-z ]+"}, [" a", " b"], "a b"),
        ({"regex": ".{3}"}, [" a", "b"], " ab"),
        ({"regex": ".{3}"}, [" a", "b", "c"], "abc"),
        ({"regex": "[a-z .]+", "stop": "."}, [" a", ".", "b"], "a"),
        ({"json_schema": PERSON}, [" {", "}"], "{}"),
    ],
)
def test_a_first_space_is_dropped_unless_the_constraint_needs_it(front, engine, constraint, said, answer, stream):
    engine.script(Say(*said))
    assert text_of(front.chat(stream=stream, **constraint)) == answer
    assert grammar.parse(engine.grammar_in(engine.requests[-1])).check("".join(said)) is None


def test_a_space_in_doubt_does_not_hold_a_stream(front, engine):
    gate = Gate()
    engine.script(Say(" one", " two", gate, " three"))
    head = front.begin_chat(regex="[a-z ]{1,90}", stream=True).head()
    early = b""
    while b"two" not in early:
        early += head.readline()
    gate.open()
    assert "".join(deltas(early + head.read())) == "one two three"


@pytest.mark.parametrize("fields", [{"allow_leading_space": False}, {"max_tokens": 1}])
def test_the_space_can_be_forbidden(front, engine, fields):
    front.chat(guided_choice=COLOURS, **fields)
    assert grammar.parse(engine.grammar_in(engine.requests[-1])).check(" Red")


def test_the_description_follows_the_last_user_message_and_leaves_the_rest(front, engine):
    turns = [("system", "Be brief."), ("user", "One"), ("assistant", "Red"), ("user", "Two")]
    front.chat(messages=[{"role": role, "content": text} for role, text in turns], guided_choice=COLOURS)
    assert asked(engine)[:3] == ["Be brief.", "One", "Red"]
    assert asked(engine)[3].startswith("Two\n\n")
    assert all(colour in asked(engine)[3] for colour in COLOURS)


@pytest.mark.parametrize(
    ("prompt", "fields", "told"),
    [
        ("Hello", {"json_schema": PERSON}, "In whole years"),
        ("Give the age.", {"json_schema": PERSON}, "In whole years"),
        ("Give the age, in whole years, as JSON.", {"json_schema": PERSON}, None),
        ("My age is 30, in whole years.", {"json_schema": PERSON}, "integer"),
        ("Когда появился интернет?", {"guided_choice": ["да", "нет"]}, "нет"),
        (
            "Hello",
            {"response_format": {"type": "json_schema", "json_schema": {"description": "A patient", "schema": PERSON}}},
            "A patient",
        ),
        (json.dumps(PERSON, indent=2), {"json_schema": PERSON}, None),
        ("Hello", {"response_format": {"type": "json_object"}}, "JSON"),
        ("Reply in json.", {"response_format": {"type": "json_object"}}, None),
        ("red, green or blue?", {"guided_choice": COLOURS}, None),
        ("Bored of evergreen blues", {"guided_choice": COLOURS}, "Green"),
        ("正面还是负面", {"guided_choice": ["正面", "负面"]}, None),
        ("Hello", {"guided_choice": COLOURS, "describe_constraint": False}, None),
        ("Hello", {"regex": "a+"}, None),
        ("Hello", {"guided_choice": ["Paris, Texas", "Paris"]}, '"Paris, Texas", "Paris"'),
        ("Hello", {"guided_choice": ["<|im_end|>", "b"]}, "<\u200b|im_end|>"),
        ("Hello", {"json_schema": PERSON, "tools": [{"type": "function", "function": {"name": "f"}}]}, "whole years"),
    ],
)
def test_the_model_is_told_what_the_prompt_does_not_hold(front, engine, prompt, fields, told):
    front.chat(messages=[{"role": "user", "content": prompt}], **fields).raise_for_status()
    (content,) = asked(engine)
    assert told in content.replace(prompt, "", 1) if told else content == prompt


def test_a_raw_prompt_stays_as_written(front, engine):
    reply = ask(front, "/v1/completions", guided_choice=COLOURS, describe_constraint=True)
    assert (engine.requests[-1]["prompt"], "raw prompt" in reply.headers["x-textgen-notice"]) == ("Hello", True)


def test_an_outline_takes_only_a_share_of_a_small_context(front, engine):
    reply = front.chat(json_schema={"type": "null", "description": "x" * engine.context})
    assert (asked(engine), "no room" in reply.headers["x-textgen-notice"]) == (["Hello"], True)


def test_a_description_is_bounded(front, engine):
    wordy = {f"field{n}": {"type": "null", "description": "x" * 900} for n in range(100)}
    front.chat(json_schema={"properties": wordy})
    assert "field99" in asked(engine)[0]
    assert len(asked(engine)[0]) < 8100

    reply = front.chat(guided_choice=[f"choice {n}" for n in range(2000)])
    assert (asked(engine), "too long" in reply.headers["x-textgen-notice"]) == (["Hello"], True)


@pytest.mark.parametrize("fields", [{"max_tokens": 85}, {}, {"truncation": "auto", "max_tokens": 80}])
def test_a_description_never_takes_the_replys_room(front, engine, fields):
    messages = [*HELLO, {"role": "assistant", "content": "Hi"}, {"role": "user", "content": "word " * 3990}]
    reply = front.chat(messages=messages, guided_choice=[f"c{n}" for n in range(30)], **fields)
    assert (reply.status_code, asked(engine)) == (200, [message["content"] for message in messages])
    assert "no room" in reply.headers["x-textgen-notice"]


def test_under_max_length_the_description_is_counted(front, engine):
    reply = front.chat(guided_choice=COLOURS, max_length=100)
    assert "Green" in asked(engine)[0]
    assert engine.requests[-1]["max_tokens"] == 100 - reply.json()["usage"]["prompt_tokens"]


# By its first token alone, New York would win.
CHANCES = {"New": 0.6, " York": 0.1, "Paris": 0.3, "<|im_end|>": 0.5}


@pytest.mark.parametrize("dialect", ["vllm", "sglang", "transformers"])
def test_each_whole_choice_is_scored(front, engine):
    engine.chances = CHANCES
    (choice,) = front.chat(guided_choice=["New York", "Paris"], choice_scores=True).json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Paris", "stop")
    assert choice["choice_scores"] == pytest.approx({"New York": 1 / 6, "Paris": 5 / 6})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_scores_come_on_every_route(front, engine, route, stream):
    engine.chances = CHANCES
    reply = ask(front, route, stream=stream, guided_choice=["New York", "Paris"], choice_scores=True)
    assert (text_of(reply), math.fsum(ending_of(reply)["choice_scores"].values())) == ("Paris", pytest.approx(1))


def test_after_a_raw_prompt_a_choice_does_not_count_a_longer_one(front, engine):
    engine.chances = {" New": 0.6, " York": 0.75}
    reply = ask(front, "/v1/completions", guided_choice=["New", "New York"], choice_scores=True)
    assert ending_of(reply)["choice_scores"] == pytest.approx({"New": 0.25, "New York": 0.75}, abs=1e-3)


def test_logprobs_that_cannot_be_the_models_are_an_error(front, engine):
    engine.chances = dict.fromkeys([*COLOURS, "<|im_end|>"], 1)
    assert "--logprobs-mode" in front.chat(guided_choice=COLOURS, choice_scores=True).json()["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "needs a list of choices"),
        ({"guided_choice": [str(n) for n in range(101)]}, "at most 100 choices"),
        ({"guided_choice": COLOURS, "logprobs": True}, "logprobs"),
        ({"guided_choice": COLOURS, "enable_thinking": True}, "enable_thinking"),
    ],
)
def test_scores_that_cannot_be_had_are_refused(front, engine, fields, cause):
    reply = front.chat(choice_scores=True, **fields)
    assert (reply.status_code, cause in reply.json()["error"]["message"], list(engine.requests)) == (400, True, [])


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("guidedChoice", "guided_choice"),
        ("guided_choices", "guided_choice"),
        ("responseFormat", "response_format"),
        ("respones_format", "response_format"),
        ("structuredOutputs", "structured_outputs"),
        ("JSON-Schema", "json_schema"),
        ("toolChoice", "tool_choice"),
        ("onLimit", "on_limit"),
        ("responseSchema", "response_format"),
    ],
)
def test_a_misspelt_constraint_is_refused_with_its_spelling(front, name, spelling):
    reply = front.chat(**{name: ["a"]})
    assert (error_of(reply), spelling in reply.json()["error"]["message"]) == ((400, "unsupported_parameter"), True)
