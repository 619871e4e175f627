import json

import jsonschema
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.real.cases import USUAL, each_engine, on, one_engine, sample, with_parsers

ASK = [{"role": "user", "content": "What is the weather in Paris?"}]


def tool(name, values):
    """Every tool defines `Unit`, each differently."""
    parameters = {
        "$defs": {"Unit": {"enum": values}},
        "type": "object",
        "properties": {"unit": {"$ref": "#/$defs/Unit"}},
        "required": ["unit"],
    }
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [tool("weather", ["celsius", "kelvin"]), tool("distance", ["km", "mile"])]
SCHEMAS = {each["function"]["name"]: each["function"]["parameters"] for each in TOOLS}


def ask(served, stream, messages=ASK, **fields):
    fields = {"model": "smol", "messages": messages, "temperature": 0, "max_tokens": 128, **fields}
    if not stream:
        return served.openai.chat.completions.create(**fields).choices[0]
    state = ChatCompletionStreamState()
    for chunk in served.openai.chat.completions.create(**fields, stream=True):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot.choices[0]


def checked_calls(choice):
    assert choice.finish_reason == "tool_calls"
    for call in choice.message.tool_calls:
        jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[call.function.name])
    return [call.function.name for call in choice.message.tool_calls]


def imitating(reply):
    """The test model calls no tools, but it repeats what it has said before."""
    return [*ASK, {"role": "assistant", "content": reply}] * 4 + ASK


def hermes(name, unit):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {{"unit": "{unit}"}}}}\n</tool_call>'


@pytest.mark.parametrize("stream", sample({"whole": False, "streamed": True}, "streamed"))
@one_engine
class TestCallsThatNeedNoParser:
    def test_a_named_call(self, served, stream):
        named = {"type": "function", "function": {"name": "distance"}}
        assert checked_calls(ask(served, stream, tools=TOOLS, tool_choice=named)) == ["distance"]

    def test_a_required_call_among_tools_whose_defs_collide(self, served, stream):
        assert (
            len(checked_calls(ask(served, stream, tools=TOOLS, tool_choice="required", parallel_tool_calls=False))) == 1
        )

    def test_parallel_calls(self, served, stream):
        both = [{"name": "weather", "arguments": {"unit": "kelvin"}}, {"name": "distance", "arguments": {"unit": "km"}}]
        choice = ask(served, stream, imitating(json.dumps(both)), tools=TOOLS, tool_choice="required")
        assert checked_calls(choice) == ["weather", "distance"]

    def test_a_cut_call_is_not_reported_as_a_call(self, served, stream):
        choice = ask(served, stream, tools=TOOLS, tool_choice="required", max_tokens=5)
        assert (choice.finish_reason, choice.message.tool_calls) == ("length", None)

    @pytest.mark.parametrize("calls", [False, True], ids=["answer", "calls"])
    def test_tools_with_a_response_format(self, served, stream, calls):
        schema = {"type": "object", "properties": {"sunny": {"type": "boolean"}}, "required": ["sunny"]}
        form = {"type": "json_schema", "json_schema": {"name": "sky", "schema": schema}}
        shown = (
            {"tool_calls": [{"name": "weather", "arguments": {"unit": "kelvin"}}]}
            if calls
            else {"answer": {"sunny": True}}
        )
        choice = ask(served, stream, imitating(json.dumps(shown)), tools=TOOLS, response_format=form)
        if calls:
            assert checked_calls(choice) == ["weather"]
        else:
            assert (choice.finish_reason, json.loads(choice.message.content)) == ("stop", {"sunny": True})


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@on(matrix=USUAL)  # Only the matrix starts engines without a parser.
class TestAutoWithNoParser:
    def test_a_call_is_decoded_under_its_schema(self, served, stream):
        shown = {"tool_calls": [{"name": "weather", "arguments": {"unit": "furlong"}}]}
        assert checked_calls(ask(served, stream, imitating(json.dumps(shown)), tools=TOOLS)) == ["weather"]

    def test_text_is_free(self, served, stream):
        choice = ask(served, stream, imitating('It is {"sunny": true}.'), tools=TOOLS)
        assert (choice.finish_reason, choice.message.content) == ("stop", 'It is {"sunny": true}.')

    def test_a_result_reaches_the_model(self, served, stream):
        call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"unit": "celsius"}'}}
        result = {"role": "tool", "tool_call_id": "1", "content": "It is 37 degrees in Paris."}
        messages = [*ASK, {"role": "assistant", "tool_calls": [call]}, result]
        tokens = served.http.post("/tokenize", json={"messages": messages, "tools": TOOLS}).json()["tokens"]
        prompt = served.http.post("/detokenize", json={"tokens": tokens}).json()["prompt"]
        assert all(part in prompt for part in ("distance", '{"unit": "celsius"}', "37 degrees"))
        assert ask(served, stream, messages, tools=TOOLS, max_tokens=8).finish_reason in ("stop", "length")


@each_engine
def test_a_tool_result_goes_back_to_the_model(served):
    call = ask(served, False, tools=TOOLS, tool_choice="required", parallel_tool_calls=False).message
    result = {"role": "tool", "tool_call_id": call.tool_calls[0].id, "content": "21"}
    assert ask(served, False, [*ASK, call, result], tools=TOOLS, tool_choice="none", max_tokens=8).message.content


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
class TestWithParsers:
    @with_parsers(*USUAL)
    def test_auto_returns_the_calls_that_the_parser_found(self, served, stream):
        choice = ask(served, stream, imitating(hermes("weather", "kelvin")), tools=TOOLS)
        assert checked_calls(choice) == ["weather"]

    @with_parsers(*USUAL)
    def test_auto_returns_plain_text_too(self, served, stream):
        choice = ask(served, stream, imitating("It is sunny."), tools=TOOLS)
        assert (choice.finish_reason, choice.message.content) == ("stop", "It is sunny.")

    @with_parsers("vllm", matrix=USUAL)
    def test_auto_never_returns_arguments_that_break_the_schema(self, served, stream):
        try:
            choice = ask(served, stream, imitating(hermes("weather", "furlong")), tools=TOOLS)
        except openai.APIError as error:
            assert error.code == "constraint_violation"  # noqa: PT017 (a retry may also succeed)
        else:
            assert not stream
            assert not choice.message.tool_calls or checked_calls(choice)

    @pytest.mark.parametrize("limit", [pytest.param(12, marks=pytest.mark.matrix), 24])
    @with_parsers(*USUAL)
    def test_auto_does_not_report_a_cut_call_as_complete(self, served, stream, limit):
        choice = ask(served, stream, imitating(hermes("weather", "kelvin")), tools=TOOLS, max_tokens=limit)
        assert (choice.finish_reason, choice.message.tool_calls) == ("length", None)

    @with_parsers(*USUAL)
    def test_a_forced_call_is_constrained_without_strict(self, served, stream):
        named = {"type": "function", "function": {"name": "weather"}}
        choice = ask(served, stream, imitating(hermes("weather", "furlong")), tools=TOOLS, tool_choice=named)
        assert checked_calls(choice) == ["weather"]

    @with_parsers(*USUAL)
    def test_thinking_is_neither_constrained_nor_checked(self, served, stream):
        # It says "sky" until the penalty lets the end of thinking win.
        ids = served.http.post("/tokenize", json={"prompt": " sky</think>"}).json()["tokens"]
        steered = {"logit_bias": dict(zip(map(str, ids), (100, 55), strict=True)), "frequency_penalty": 2}
        fields = {"enable_thinking": True, "guided_choice": ["晴", "雨"], **steered}
        choice = ask(served, stream, extra_body=fields)
        assert (choice.finish_reason, choice.message.content in ("晴", "雨")) == ("stop", True)
        assert "sky" in choice.message.reasoning_content

    @with_parsers(*USUAL)
    def test_without_thinking_the_answer_is_content(self, served, stream):
        choice = ask(served, stream, extra_body={"guided_json": {"enum": [[1], [2]]}})
        assert json.loads(choice.message.content) in ([1], [2])
