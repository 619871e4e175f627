import json

import pytest

from tests.constraints.schema_texts import decodes, samples
from textgen_runtime.constraints.parse import parse
from textgen_runtime.constraints.tools import (
    GeneratedCall,
    Tool,
    arguments_constraint,
    calls_constraint,
    calls_or_answer_constraint,
    split_calls,
    split_calls_or_answer,
)
from textgen_runtime.constraints.types import Constraint, ConstraintError, Kind


def tool(name, value, **more):
    """All of these share an $id, a definition's name and a reference to `#`."""
    properties = {"v": {"$ref": "#/definitions/v"}, "next": {"$ref": "#"}}
    schema = {
        "$id": "https://example.com/same",
        "properties": properties,
        "required": ["v"],
        "definitions": {"v": value},
    }
    return Tool(name, json.dumps(schema | more))


COUNT = tool(
    "count",
    {"type": "integer", "minimum": 0, "exclusiveMinimum": True},
    **{"$schema": "http://json-schema.org/draft-04/schema#"},
)
SAY = tool('say "hi"', {"type": "string"})
PING = Tool("ping", None)
TOOLS = [COUNT, SAY, PING]
ANSWER = Constraint(Kind.SCHEMA, '{"type": ["integer", "null"]}')


def calls(*pairs):
    return json.dumps([{"name": tool.name, "arguments": arguments} for tool, arguments in pairs])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (calls((COUNT, {"v": 1, "next": {"v": 2}}), (SAY, {"v": "", "next": {"v": ""}}), (PING, {})), None),
        (calls((COUNT, {"v": 0})), "in the arguments of count: at /v: 0 is less than or equal"),
        (calls((PING, {}), (SAY, {"v": "", "next": {"v": 1}})), "at /next/v"),
        (calls((PING, {"v": 1})), "'v' was unexpected"),
        (calls((COUNT, [])), "expected a JSON object"),
        (calls((Tool("other", None), {})), "no tool named 'other'"),
        ('[{"name": "ping"}]', 'just "name" and "arguments"'),
        ("[]", "one or more tool calls"),
    ],
)
def test_each_tool_keeps_its_own_draft_and_definitions(text, complaint):
    parsed = parse(calls_constraint(TOOLS, parallel=True))
    assert decodes(parsed.grammar(), text) == (complaint is None)
    assert complaint in parsed.check(text) if complaint else parsed.check(text) is None


def test_without_parallel_there_is_one_call():
    parsed, twice = parse(calls_constraint(TOOLS, parallel=False)), calls((PING, {}), (PING, {}))
    assert decodes(parsed.grammar(), calls((PING, {})))
    assert not decodes(parsed.grammar(), twice)
    assert "exactly one tool call" in parsed.check(twice)


def test_whatever_is_decoded_splits_into_valid_calls_or_a_valid_answer():
    parsed = parse(calls_or_answer_constraint(TOOLS, ANSWER, parallel=True))
    arguments = {tool.name: parse(arguments_constraint(tool)) for tool in TOOLS}
    seen = set()
    for text in samples(parsed.grammar(), 150):
        assert parsed.check(text) is None
        if isinstance(reply := split_calls_or_answer(text), str):
            assert parse(ANSWER).check(reply) is None
            seen.add("answer")
        else:
            assert [arguments[call.name].check(call.arguments) for call in reply] == [None] * len(reply)
            seen |= {call.name for call in reply}
    assert seen == {"answer", *arguments}


@pytest.mark.parametrize("text", ["{}", '{"answer": 1, "tool_calls": []}', '{"other": 1}'])
def test_a_reply_is_calls_or_an_answer(text):
    assert parse(calls_or_answer_constraint(TOOLS, ANSWER, parallel=True)).check(text)
    with pytest.raises(ValueError, match=r"exactly one|unknown field"):
        split_calls_or_answer(text)


def test_splitting_keeps_the_generated_bytes():
    arguments = '{"z":1.50,  "a": "\\u00e9é}]", "n": 123456789012345678901234567890}'
    assert split_calls(f'[{{"name": "f", "arguments": {arguments}}}]') == [GeneratedCall("f", arguments)]
    assert split_calls_or_answer(f'{{"answer": {arguments}}}') == arguments
    assert split_calls_or_answer('{"answer": null}') == "null"


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([], "no tool is offered"),
        ([PING, PING], "two tools are named 'ping'"),
        ([PING, Tool("bad", '{"type": "nope"}')], "tool 'bad': the schema is not valid"),
        ([PING, Tool("bad", '{"type": "string"}')], "tool 'bad': no JSON object satisfies"),
    ],
)
def test_unusable_tools_are_refused_by_name(tools, cause):
    with pytest.raises(ConstraintError, match=cause):
        parse(calls_constraint(tools, parallel=True)).lower()


def test_tools_do_not_mix_with_a_regex():
    with pytest.raises(ConstraintError, match="not with a regex constraint"):
        calls_or_answer_constraint(TOOLS, Constraint(Kind.REGEX, "a"), parallel=True)
