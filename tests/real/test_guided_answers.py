"""A finished reply satisfies its constraint, in every spelling, on every engine."""

import json
import re
from enum import StrEnum

import jsonschema
import openai
import pydantic
import pytest

from testbed import engines
from tests.real.cases import USUAL, on, sample

# Here the matrix has MindFormers too. It needs few cases outside it: the code that masks tokens is the worker's own.
all_four = on(*engines.ENVIRONMENT)
each_engine = on(*USUAL, matrix=engines.ENVIRONMENT)
one_engine = on("vllm", matrix=engines.ENVIRONMENT)

ASK = [{"role": "user", "content": "The film was wonderful. I drive a Ford Ranger."}]
FLAG = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "additionalProperties": False}
GBNF = 'root ::= "<" [xy] ">"'
LARK = 'start: "<" LETTER ">"\nLETTER: /[xy]/'


class CarType(StrEnum):
    sedan = "sedan"
    suv = "SUV"
    truck = "Truck"
    coupe = "Coupe"


class Car(pydantic.BaseModel):
    brand: str
    model: str
    car_type: CarType


def answer(served, stream=False, model="smol", **fields):
    """The text of a reply that finished."""
    fields = {"temperature": 0, **fields}
    reply = served.openai.chat.completions.create(model=model, messages=ASK, stream=stream, extra_body=fields)
    if not stream:
        assert reply.choices[0].finish_reason == "stop"
        return reply.choices[0].message.content
    choices = [chunk.choices[0] for chunk in reply]
    assert choices[-1].finish_reason == "stop"
    return "".join(choice.delta.content or "" for choice in choices)


def is_flag(text):
    return json.loads(text) in ({"ok": True}, {"ok": False})


def is_tag(text):
    return text in ("<x>", "<y>")


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
class TestTheExamplePresets:
    @each_engine
    def test_sentiment_in_chinese(self, served, stream):
        assert answer(served, stream, "smol@sentiment") in ("正面", "负面", "中性")

    @each_engine
    def test_email_keeps_the_newline_that_is_also_its_stop_string(self, served, stream):
        assert re.fullmatch(r"\w+@\w+\.com\n", answer(served, stream, "smol@email"))

    @one_engine
    def test_pydantic_schema_with_an_enum_under_defs(self, served, stream):
        assert Car.model_validate_json(answer(served, stream, "smol@car")).car_type in CarType

    @one_engine
    def test_lark_grammar_for_sql(self, served, stream):
        assert re.fullmatch(r"SELECT \w+(,\w+)* FROM \w+", answer(served, stream, "smol@sql"))

    @one_engine
    def test_review(self, served, stream):
        review = json.loads(answer(served, stream, "smol@review"))
        assert review["sentiment"] in ("positive", "negative", "neutral")
        assert all(isinstance(keyword, str) for keyword in review["keywords"])
        assert review["rating"] in range(1, 6)


SPELLINGS = {
    "response_format": (
        {"response_format": {"type": "json_schema", "json_schema": {"name": "f", "schema": FLAG}}},
        is_flag,
    ),
    "structured_outputs.json": ({"structured_outputs": {"json": FLAG}}, is_flag),
    "structured_outputs.choice": ({"structured_outputs": {"choice": ["<x>", "<y>"]}}, is_tag),
    "structured_outputs.regex": ({"structured_outputs": {"regex": "<[xy]>"}}, is_tag),
    "structured_outputs.grammar": ({"structured_outputs": {"grammar": GBNF}}, is_tag),
    "guided_json": ({"guided_json": FLAG}, is_flag),
    "guided_choice": ({"guided_choice": ["<x>", "<y>"]}, is_tag),
    "guided_regex": ({"guided_regex": "<[xy]>"}, is_tag),
    "guided_grammar": ({"guided_grammar": LARK}, is_tag),
    "json_schema": ({"json_schema": json.dumps(FLAG)}, is_flag),
    "regex": ({"regex": "<[xy]>"}, is_tag),
    "ebnf": ({"ebnf": GBNF}, is_tag),
}


@pytest.mark.parametrize(
    "spelling", sample(SPELLINGS, "response_format", "structured_outputs.choice", "guided_grammar", "regex")
)
@on("sglang", matrix=engines.ENVIRONMENT)  # With its reasoning parser, vLLM constrains no such raw prompt.
def test_every_spelling_is_enforced_at_the_first_attempt(served, spelling):
    fields, holds = spelling
    chat = served.http.post("/v1/chat/completions", json={"messages": ASK, **fields})
    completion = served.http.post("/v1/completions", json={"prompt": "Hello", **fields})
    assert holds(chat.json()["choices"][0]["message"]["content"])
    assert holds(completion.json()["choices"][0]["text"])
    assert chat.headers["x-textgen-attempts"] == completion.headers["x-textgen-attempts"] == "1"


@all_four
def test_a_completion_is_constrained_too(served, parsers):
    prompt = "Hello<think></think>" if parsers else "Hello"
    completion = served.http.post("/v1/completions", json={"prompt": prompt, "guided_regex": "<[xy]>"})
    assert is_tag(completion.json()["choices"][0]["text"])
    assert completion.headers["x-textgen-attempts"] == "1"


@pytest.mark.parametrize(
    "fields", [{"response_format": {"type": "json_object"}}, {"structured_outputs": {"json_object": True}}]
)
@one_engine
def test_json_object_gives_an_object(served, fields):
    shown = [{"role": "user", "content": "A"}, {"role": "assistant", "content": '{"a": 1}'}] * 3
    body = {"messages": [*shown, shown[0]], "temperature": 0, **fields}
    choice = served.http.post("/v1/chat/completions", json=body).json()["choices"][0]
    assert choice["finish_reason"] == "stop"
    assert isinstance(json.loads(choice["message"]["content"]), dict)


@pytest.mark.parametrize("choice", ["a.b*(c)[d]|\\e+?", "say \"hi\" and 'bye'", "two\nlines\n", " 👍🏽 好 ", "\ttab"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@each_engine
def test_a_choice_comes_back_byte_for_byte(served, choice, stream):
    assert answer(served, stream, guided_choice=[choice], stop=["\n"]) == choice


@each_engine
def test_ten_thousand_choices(served):
    choices = [f"item-{number * 7919 % 100_000}" for number in range(10_000)]
    assert answer(served, guided_choice=choices) in choices


@each_engine
def test_a_long_max_length(served):
    schema = {"type": "object", "properties": {"name": {"type": "string", "maxLength": 50_000}}, "required": ["name"]}
    jsonschema.validate(json.loads(answer(served, guided_json=schema)), schema)


DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
BEYOND_THE_ENGINES = {
    "not": {"enum": ["a", "b", "c"], "not": {"enum": ["a", "b"]}},
    "if-then": {
        "type": "object",
        "properties": {"kind": {"const": "big"}, "size": DIGIT},
        "required": ["kind", "size"],
        "if": {"properties": {"kind": {"const": "big"}}},
        "then": {"properties": {"size": {"minimum": 8}}},
    },
    "allOf": {"allOf": [{"type": "object", "properties": {name: DIGIT}, "required": [name]} for name in "ab"]},
    "overlapping-oneOf": {"oneOf": [{"enum": [1, 2, 3]}, {"enum": [1, 2, 4]}]},
    "uniqueItems": {"type": "array", "items": DIGIT, "minItems": 2, "maxItems": 2, "uniqueItems": True},
    "multipleOf": {"type": "integer", "minimum": 1, "maximum": 99, "multipleOf": 7},
    "contains": {"type": "array", "items": DIGIT, "maxItems": 3, "contains": {"const": 7}},
    "unknown-format": {"type": "string", "format": "shoe-size", "maxLength": 8},
    "pattern-with-maxLength": {"type": "string", "pattern": "^[a-z]+$", "maxLength": 4},
}


@pytest.mark.parametrize("schema", sample(BEYOND_THE_ENGINES, "not", "multipleOf", "pattern-with-maxLength"))
@one_engine
def test_keywords_that_an_engine_refuses_or_ignores_are_held(served, schema):
    valid = 0
    for seed in range(3):
        body = {"messages": ASK, "guided_json": schema, "temperature": 1, "seed": seed}
        reply = served.http.post("/v1/chat/completions", json=body)
        if reply.status_code != 422:
            jsonschema.validate(json.loads(reply.json()["choices"][0]["message"]["content"]), schema)
            valid += 1
    assert valid


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@all_four
def test_a_stop_string_inside_json_does_not_break_it(served, stream):
    assert is_flag(answer(served, stream, guided_json=FLAG, stop=['"', ":"]))


@each_engine
def test_a_stop_string_ends_a_regex_answer_that_is_complete_without_it(served):
    assert answer(served, guided_regex="ab(;cd){0,1}|ab;cd;", stop=";", logit_bias={"2": -100}) == "ab"


@all_four
def test_a_reply_cut_by_the_token_limit_says_length_even_if_it_is_valid(served):
    body = {"messages": ASK, "guided_regex": "[a-z]+", "max_tokens": 2, "logit_bias": {"2": -100}}
    assert served.http.post("/v1/chat/completions", json=body).json()["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    "fields", [{"guided_regex": "(a"}, {"guided_grammar": "root ::= root"}], ids=["regex", "grammar"]
)
@one_engine
def test_a_bad_constraint_is_a_400_before_the_stream_opens(served, fields):
    with pytest.raises(openai.BadRequestError) as refusal:
        served.openai.chat.completions.create(model="smol", messages=ASK, stream=True, extra_body=fields)
    assert (refusal.value.code, refusal.value.param) == ("invalid_constraint", *fields)


@all_four
def test_each_of_several_choices_is_checked(served):
    reply = served.openai.chat.completions.create(model="smol", messages=ASK, n=4, extra_body={"guided_json": FLAG})
    assert [choice.index for choice in reply.choices] == [0, 1, 2, 3]
    assert all(is_flag(choice.message.content) for choice in reply.choices)


# No array satisfies this, for a reason that only the check can see.
IMPOSSIBLE = {"type": "array", "items": {"enum": [1, 2]}, "minItems": 3, "maxItems": 3, "not": {"uniqueItems": False}}


@one_engine
def test_a_reply_that_never_passes_is_a_422_and_never_a_success(served):
    with pytest.raises(openai.UnprocessableEntityError) as failure:
        answer(served, guided_json=IMPOSSIBLE)
    assert failure.value.response.headers["x-textgen-attempts"] == "3"
    with pytest.raises(openai.APIError, match="failed its check"):
        answer(served, stream=True, guided_json=IMPOSSIBLE)
