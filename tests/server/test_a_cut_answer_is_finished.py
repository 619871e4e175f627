"""`on_limit: "finish"`, with a model that writes random texts of whatever grammar it is given."""

import json
import os
import random
import re
from types import SimpleNamespace

import pytest

from tests.server.routes import ROUTES, ask, ending_of, text_of
from tests.support.front import deltas, error_of, events
from tests.support.script import Forever, Gate, Say, Think
from textgen_runtime.constraints import grammar, jobs
from textgen_runtime.constraints.schema.rules import Grammar
from textgen_runtime.constraints.types import Constraint, Kind
from textgen_runtime.server.engine import wire
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.control_tokens import ControlTokens
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.generation import shortening
from textgen_runtime.server.generation.shortening import Shortener
from textgen_runtime.server.record import Record
from textgen_runtime.server.reply import Choice, Usage
from textgen_runtime.server.request import UNSET, Settings


def required(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


TEXT, NUMBER = {"type": "string"}, {"type": "number"}
CITIES = ["New", "New York", "New York City"]
REVIEW = required(summary=TEXT, stars={"type": "integer"})
SCHEMAS = {
    "flat": required(a=TEXT, city={"enum": CITIES}, n=NUMBER, ok={"type": "boolean"}, code={"enum": [1, 12, 123]}),
    "lists": required(rows={"type": "array", "items": required(n=NUMBER, t=TEXT), "minItems": 2}, tags={"items": TEXT}),
    "formats": required(at={"format": "date-time"}, ip={"format": "ipv4"}, city={"pattern": f"^({'|'.join(CITIES)})$"}),
    "branches": {
        "type": "array",
        "items": {"anyOf": [required(a=NUMBER, b=TEXT), required(a=NUMBER, c=NUMBER), NUMBER]},
    },
    "recursive": required(n=NUMBER, kids={"type": "array", "items": {"$ref": "#"}}, name={"minLength": 3}),
    "free keys": {"type": "object", "additionalProperties": NUMBER, "minProperties": 2},
    "number": NUMBER,
}
SEEDS = range(int(os.environ.get("TEXTGEN_FUZZ", 2)))


class RandomModel:
    """An engine whose tokens are characters. It notes each answer that it set out to write."""

    def __init__(self, seed):
        self.chance, self.meant = random.Random(seed), []

    def write(self, before, gbnf):
        more = Grammar(*grammar.parse(gbnf).plain).sample(self.chance, daring=0.7)
        self.meant.append(before + more)
        return more

    async def tokenize(self, call):
        return []

    async def tokenize_text(self, text):
        return list(map(ord, text))

    async def generate(self, call):
        more = self.write("".join(map(chr, call.prompt)), call.lowered.text)
        return wire.Chunk(choices=[wire.EngineChoice(text=more[: call.settings.max_tokens])])


class InProcess:
    def __getattr__(self, name):
        async def run(*arguments):
            return getattr(jobs, name)(*arguments)

        return run


def values(text):
    """Each value with its path. Numbers keep their digits, and a container is only its kind."""

    def walk(value, path):
        if isinstance(value, tuple | list):
            yield path, type(value)
            for step, inner in value if isinstance(value, tuple) else enumerate(value):
                yield from walk(inner, (*path, step))
        else:
            yield path, value

    digits = {"parse_int": str.encode, "parse_float": str.encode}
    return list(walk(json.loads(text, object_pairs_hook=tuple, **digits), ()))


def is_from(path, value, meant):
    def is_cut_text(whole):
        splits_a_number = re.fullmatch(r"\d\d", whole[len(value) - 1 : len(value) + 1])
        return value and whole.startswith(value) and not splits_a_number and path[-1] not in ("city", "ip", "at")

    wrote = [whole for at, whole in meant if at == path and type(whole) is type(value)]
    return value in wrote or (isinstance(value, str) and any(map(is_cut_text, wrote)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", SCHEMAS)
async def test_wherever_it_is_cut_the_answer_is_valid_and_the_models_own_or_it_is_length(name, seed):
    constraint = Constraint(Kind.SCHEMA, json.dumps(SCHEMAS[name]))
    engine, model = RandomModel(seed), Model(None, True, ControlTokens((), complete=True), UNSET, line_break=[10])
    whole = max((engine.write("", jobs.lower(constraint).text) for _ in range(8)), key=lambda text: len(text) % 160)
    finished = 0
    for limit in range(1, min(len(whole), 160) + 1):
        engine.meant = [whole]
        draft = Choice(whole[:limit], "length", Usage(0, limit))
        call = EngineCall("", Settings(max_tokens=limit))
        shortener = Shortener(engine, model, InProcess(), constraint, call, Record("", "", 0))
        ended = await shortener.finish(draft, 0)
        if ended.finish_reason == "length":
            assert ended == draft
            continue
        finished += 1
        assert jobs.check(constraint, ended.text) is None
        assert ended.usage.completion_tokens == len(ended.text) <= limit
        meant = [value for text in engine.meant for value in values(text)]
        assert not [each for each in values(ended.text) if not is_from(*each, meant)], (draft.text, ended.text)
    assert (finished == 0) == (name == "number")


def rambling(words):
    return Say('{"summary":', ' "It', *[" goes", " on"] * (words // 2 - 1), finish="length")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_the_model_writes_the_value_that_is_still_required(front, engine, route, stream):
    engine.script(rambling(40), Say(" 4", "}"))
    reply = ask(front, route, stream=stream, json_schema=REVIEW, max_tokens=40, on_limit="finish")
    answer = json.loads(text_of(reply))
    assert (answer["summary"][:13], answer["stars"], ending_of(reply)["shortened"]) == ("It goes on go", 4, True)
    assert len(text_of(reply).split()) <= 40
    assert grammar.parse(engine.grammar_in(engine.requests[-1])).check(" 4}") is None
    assert [front.metric(f"textgen_{name}_total") for name in ("answers", "shortened", "cut")] == [1, 1, 0]


def test_an_item_is_given_up_whose_value_the_model_never_ends(front, engine):
    rows = {"type": "array", "items": required(n=NUMBER, path={"pattern": "^[a-z]+/[0-9]$"})}
    engine.script(Say('{"rows": [{"n": 1, "path": "abab', finish="length"))
    engine.default = lambda body: Say(' "abab', finish="length")
    reply = front.chat(json_schema=required(rows=rows), max_tokens=40, on_limit="finish")
    assert (text_of(reply), ending_of(reply)["shortened"]) == ('{"rows": []}', True)
    assert len(engine.requests) > 2  # It was first asked for the value again.


def test_by_default_it_stays_cut(front, engine):
    engine.script(rambling(40))
    (choice,) = front.chat(json_schema=REVIEW, max_tokens=40).json()["choices"]
    assert (choice["finish_reason"], "shortened" in choice, len(engine.requests)) == ("length", False, 1)
    assert (front.metric("textgen_answers_total"), front.metric("textgen_cut_total")) == (1, 1)


def test_an_answer_that_just_fits_is_not_touched(front, engine):
    engine.script(Say('{"summary":', ' "Fine",', ' "stars":', " 4}"))
    reply = front.chat(json_schema=REVIEW, max_tokens=4, on_limit="finish", stream=True)
    assert ("".join(deltas(reply)), "shortened" in ending_of(reply)) == ('{"summary": "Fine", "stars": 4}', False)


@pytest.mark.parametrize(
    ("schema", "cut", "ended"),
    [
        ({"items": NUMBER}, "[1, 20, 1300", "[1, 20]"),
        ({"items": {"enum": CITIES}}, '["New York", "New York', '["New York"]'),
        (required(a=TEXT), '{"a": "up to 1 300', '{"a": "up to"}'),
        (required(a=TEXT), '{"a": "很好吃的\ufffd', '{"a": "很好吃"}'),
        (required(a=TEXT), '{"a": "one two\\u00', '{"a": "one"}'),
        (required(to={"items": {"format": "email"}}), '{"to": ["ann@example.com', '{"to": []}'),
        (required(a=TEXT), '{"a": "see /x?id=ab', '{"a": "see"}'),
        ({"items": {"format": "uri"}}, '["http://a.example/", "http://b.example/x/y', '["http://a.example/"]'),
        ({"items": {"type": "object"}}, '[{"a": 1}, {"b', '[{"a": 1}]'),
        ({"type": "object"}, '{"a": 1, "b": 2, "a": 3, "c": 4, ', '{"a": 1, "b": 2}'),
    ],
)
def test_nothing_becomes_another_value(front, engine, schema, cut, ended):
    engine.script(Say(cut, finish="length"))
    assert text_of(front.chat(json_schema=schema, max_tokens=30, on_limit="finish")) == ended


PAY = {"type": "function", "function": {"name": "pay", "parameters": {"properties": {"sum": NUMBER}}}}


@pytest.mark.parametrize(
    ("fields", "cut"),
    [
        ({"json_schema": {"anyOf": [required(rejected=NUMBER), required(ok=NUMBER)]}}, '{"rejected": 12'),
        ({"json_schema": REVIEW, "tools": [PAY]}, '{"tool_calls": [{"name": "pay", "arguments": {"sum": 1'),
        ({"json_schema": {"enum": [["read"], ["read", "write"], []]}}, '["read", "wr'),
        ({"json_schema": {"pattern": "^[A-Z]{2,3}$"}}, '"USD'),
        ({"tools": [PAY], "tool_choice": {"type": "function", "function": {"name": "pay"}}}, '{"sum": 36'),
    ],
)
def test_no_decision_is_taken_in_the_models_place(front, engine, fields, cut):
    engine.script(Say(cut, finish="length"))
    engine.default = lambda body: Say("", finish="length")
    assert ending_of(front.chat(max_tokens=30, on_limit="finish", **fields))["finish_reason"] == "length"
    prompts = [
        front.api.post("/detokenize", json={"tokens": body["prompt"]}).text for body in list(engine.requests)[1:]
    ]
    assert not [prompt for prompt in prompts if '\\"ok\\":' in prompt[-20:] or '\\"answer\\":' in prompt[-20:]]


def test_a_reply_that_was_ended_for_looping_stays_cut(front, engine):
    engine.script(Say('{"summary": "', Forever((" go",))))
    reply = front.chat(json_schema=REVIEW, on_limit="finish", stop_on_loop=True)
    assert (ending_of(reply)["finish_reason"], len(engine.requests)) == ("length", 1)


def test_a_forced_call_is_finished(front, engine):
    tool = {"type": "function", "function": {"name": "file", "parameters": REVIEW}}
    engine.script(Say('[{"name": "file", "arguments": ', *rambling(36).steps, finish="length"), Say(" 4}}]"))
    reply = front.chat(tools=[tool], tool_choice="required", max_tokens=40, on_limit="finish")
    (choice,) = reply.json()["choices"]
    assert (choice["finish_reason"], choice["shortened"]) == ("tool_calls", True)
    assert json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"])["stars"] == 4


def test_thinking_counts_toward_the_limit(front, engine):
    engine.script(Say(*[Think(" hm")] * 20, *rambling(20).steps, finish="length"), Say(" 4}"))
    reply = front.chat(json_schema=REVIEW, max_tokens=40, on_limit="finish")
    assert 20 + len(text_of(reply).split()) == reply.json()["usage"]["completion_tokens"] <= 40


def test_a_stream_far_from_its_limit_is_not_held(front, engine, monkeypatch):
    # On the real clock, one slow look at the text puts the next off until after the last of these pieces.
    monkeypatch.setattr(shortening, "time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(shortening, "_PAUSE_SECONDS", 0)
    gate = Gate()
    engine.script(Say('{"summary": "It', *[" goes"] * 4, gate, '", "stars": 4}'))
    head = front.begin_chat(json_schema=REVIEW, max_tokens=400, on_limit="finish", stream=True).head()
    early = b""
    while b"It" not in early:
        early += head.readline()
    gate.open()
    assert json.loads("".join(deltas(early + head.read())))["stars"] == 4


def test_where_no_ending_fits_the_stream_is_the_cut_answer(front, engine):
    engine.script(Say('{"summary":', finish="length"))
    reply = front.chat(json_schema=REVIEW, max_tokens=1, on_limit="finish", stream=True)
    assert (deltas(reply), events(reply)[-2]["choices"][0]["finish_reason"]) == (['{"summary":'], "length")


@pytest.mark.parametrize("fields", [{}, {"regex": "a+"}, {"json_schema": REVIEW, "logprobs": True}])
def test_where_it_cannot_apply_it_is_refused(front, fields):
    reply = front.chat(on_limit="finish", **fields)
    assert (error_of(reply), reply.json()["error"]["param"]) == ((400, "unsupported_parameter"), "on_limit")


def test_as_a_default_it_applies_where_it_can(serve, engine):
    front = serve(live={"generation": {"defaults": {"onLimit": "finish"}}})
    engine.script("Hello", Say("[1, 2", finish="length"))
    assert [text_of(front.chat(**fields)) for fields in ({}, {"json_schema": {"items": NUMBER}})] == ["Hello", "[1]"]
    assert "logprobs" in front.chat(json_schema=REVIEW, logprobs=True).raise_for_status().headers["x-textgen-notice"]
