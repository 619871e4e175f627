import json

import pytest

from tests.server.routes import ending_of, text_of
from tests.support.background import until
from tests.support.front import deltas, error_of, events
from tests.support.script import Gate, Say, Think, Use


def tool(name, item):
    """Every tool made here has a definition of the same name."""
    parameters = {"properties": {"x": {"$ref": "#/$defs/Item"}}, "required": ["x"], "$defs": {"Item": item}}
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", **parameters}}}


TOOLS = [tool("count", {"type": "integer"}), tool("spell", {"type": "string"})]
COUNT, SPELL = ("count", {"x": 1}), ("spell", {"x": "a"})
NAMED = {"type": "function", "function": {"name": "spell"}}
RATING = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object", "required": ["stars"]}}}


def listed(*calls):
    return json.dumps([{"name": name, "arguments": arguments} for name, arguments in calls])


def used(name, arguments):
    text = json.dumps(arguments)
    return Use(name, text[:3]), Use(None, text[3:])


def outcome(reply):
    """The finish reason, the content and the calls, whether the reply was streamed or not."""
    if reply.raise_for_status().headers["content-type"] == "application/json":
        (choice,) = reply.json()["choices"]
        content, calls = choice["message"]["content"] or "", choice["message"].get("tool_calls", [])
    else:
        (choice,) = events(reply)[-2]["choices"]
        content, calls = "".join(deltas(reply)), [call for part in deltas(reply, "tool_calls") for call in part]
        assert [call["index"] for call in calls] == list(range(len(calls)))
    assert len({call["id"] for call in calls}) == len(calls)
    functions = [call["function"] for call in calls]
    return choice["finish_reason"], content, [(each["name"], json.loads(each["arguments"])) for each in functions]


CASES = {
    "named": ({"tool_choice": NAMED}, Say(*'{"x": "a"}'), ("tool_calls", "", [SPELL])),
    "required": ({"tool_choice": "required"}, Say(*listed(COUNT, SPELL)), ("tool_calls", "", [COUNT, SPELL])),
    "auto, calls": ({}, Say("Well.", *used(*COUNT), *used(*SPELL)), ("tool_calls", "Well.", [COUNT, SPELL])),
    "auto, one call at most": (
        {"parallel_tool_calls": False},
        Say(*used(*COUNT), *used(*SPELL)),
        ("tool_calls", "", [COUNT]),
    ),
    "auto, an answer": ({}, Say("Hi"), ("stop", "Hi", [])),
    "none": ({"tool_choice": "none"}, Say("Hi"), ("stop", "Hi", [])),
    "with a format, calls": (
        {"response_format": RATING},
        Say(*f'{{"tool_calls": {listed(COUNT)}}}'),
        ("tool_calls", "", [COUNT]),
    ),
    "with a format, an answer": (
        {"response_format": RATING},
        Say(*'{"answer": {"stars": {"of": 5}} }'),
        ("stop", '{"stars": {"of": 5}}', []),
    ),
    "with a format, an answer that is cut": (
        {"response_format": RATING},
        Say(*'{ "answer" : {"stars": {"of": 5} , "a', finish="length"),
        ("length", '{"stars": {"of": 5} , "a', []),
    ),
    "named, cut": ({"tool_choice": NAMED}, Say('{"x": "a"}', finish="length"), ("length", "", [])),
    "auto, cut": ({}, Say(Use("count", '{"x": 1'), finish="length"), ("length", "", [])),
    "auto, cut but called complete": ({"max_tokens": 2}, Say(*used(*COUNT)), ("length", "", [])),
}


@pytest.mark.parametrize("case", CASES)
def test_calls_come_back_the_same_whole_and_streamed(engine, front, case):
    fields, say, expected = CASES[case]
    for stream in (False, True):
        engine.script(say)
        assert outcome(front.chat(tools=TOOLS, stream=stream, **fields)) == expected
    assert len(engine.requests) == 2


INVALID = {
    "named, the other tool's definition": ({"tool_choice": NAMED}, Say('{"x": 1}')),
    "required, the other tool's definition": ({"tool_choice": "required"}, Say(listed(COUNT, ("spell", {"x": 1})))),
    "required, no call": ({"tool_choice": "required"}, Say("[]")),
    "required, two where one is allowed": (
        {"tool_choice": "required", "parallel_tool_calls": False},
        Say(listed(COUNT, SPELL)),
    ),
    "auto, an unknown name": ({}, Say(*used("erase", {}))),
    "auto, the second call's arguments": ({}, Say(*used(*SPELL), *used("count", {"x": "a"}))),
    "auto, not JSON": ({}, Say(Use("count", '{"x": 1'))),
    "auto, a call that the parser left": ({}, Say('<tool_call>{"name": "count", "arguments": {"x": 1}</tool_call>')),
    "none, a call all the same": ({"tool_choice": "none"}, Say(*used(*COUNT))),
    "with a format, an answer not in it": ({"response_format": RATING}, Say('{"answer": {}}')),
}


@pytest.mark.parametrize("case", INVALID)
def test_an_invalid_call_never_reaches_the_client(engine, front, case):
    fields, say = INVALID[case]
    engine.default = lambda body: say
    assert error_of(front.chat(tools=TOOLS, **fields)) == (422, "constraint_violation")
    assert len(engine.requests) == 3
    stream = front.chat(tools=TOOLS, stream=True, **fields)
    assert not deltas(stream, "tool_calls")
    assert (events(stream) or [stream.json()])[-1]["error"]["code"] == "constraint_violation"


def test_a_streamed_call_is_held_until_it_is_checked_and_the_text_before_it_is_not(engine, front):
    engine.script(Say(*used(*COUNT), "Well.", gate := Gate()))
    stream = front.begin_chat(tools=TOOLS, stream=True).head()
    received = b""
    while b"Well." not in received:
        received += stream.readline()
    assert b"tool_calls" not in received
    until(lambda: gate.waiting)
    gate.open()
    assert len(deltas(stream.read(), "tool_calls")) == 1


def test_a_forced_call_needs_no_parser(engine, serve):
    front = serve(tool_parser=False)
    for choice in (NAMED, "required"):
        assert outcome(front.chat(tools=TOOLS, tool_choice=choice))[0] == "tool_calls"
        assert engine.grammar_in(engine.requests[-1])
        assert not {"tools", "tool_choice"} & engine.requests[-1].keys()
        assert "spell" in engine.requests[-1]["messages"][0]["content"]


def test_unusable_tools_are_refused_before_the_engine_sees_them(engine, front):
    unusable = [
        {"tools": TOOLS[:1], "tool_choice": NAMED},
        {"tools": [{"function": {"name": "f", "description": each}} for each in "ab"]},
        {"tool_choice": "required"},
        {"tools": [{"type": "web_search"}]},
        {"tools": TOOLS, "regex": "a"},
    ]
    assert [front.chat(**fields).status_code for fields in unusable] == [400] * len(unusable)
    assert not engine.requests


UNIT = {"type": "function", "function": {"name": "weather", "parameters": {"properties": {"unit": {"enum": ["C"]}}}}}


def test_a_stream_that_has_sent_nothing_is_retried(front, engine):
    engine.script(*(f'[{{"name": "weather", "arguments": {{"unit": {unit}}}}}]' for unit in ("null", '"C"')))
    reply = front.chat(tools=[UNIT], tool_choice="required", stream=True)
    ((call,),) = deltas(reply, "tool_calls")
    assert (call["function"]["arguments"], reply.headers["x-textgen-attempts"]) == ('{"unit": "C"}', "2")


def test_white_space_before_a_call_is_neither_sent_nor_a_stop(front, engine):
    engine.script(*(Say("\n", *used("count", {"x": x})) for x in ("a", 1)))
    assert outcome(front.chat(tools=TOOLS, stream=True, stop="\n")) == ("tool_calls", "", [COUNT])


def test_a_retry_of_a_prefilled_reply_still_continues_that_reply(front, engine):
    engine.script(*(Say(*used("count", {"x": x})) for x in ("a", 1)))
    messages = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "Sure,"}]
    front.chat(messages=messages, tools=TOOLS, continue_final_message=True).raise_for_status()
    assert [request["messages"] for request in engine.requests] == [messages] * 2


def test_a_stream_that_has_sent_its_thinking_is_not(front, engine):
    engine.script(Say(Think("Hm."), '[{"name": "weather", "arguments": {"unit": null}}]'))
    reply = front.chat(tools=[UNIT], tool_choice="required", stream=True)
    assert (events(reply)[-1]["error"]["code"], len(engine.requests)) == ("constraint_violation", 1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_ends_the_text_and_not_a_call(front, engine, stream):
    engine.script(Say(Use("weather", '{"unit": "C"}')), Say("Warm", ": very"))
    call, text = (front.chat(tools=[UNIT], stop=":", stream=stream) for _ in range(2))
    assert (ending_of(call)["finish_reason"], text_of(text)) == ("tool_calls", "Warm")
    assert not any("stop" in request for request in engine.requests)
