"""examples/tools.yaml. granite-4.0-350m is good enough to choose a tool, and to read what it returns."""

import json

import pytest

from tests.real.examples import serve_example
from tests.real.test_tools_and_reasoning import ask

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "get_weather", "description": "A city's weather.", "parameters": CITY}},
    {"type": "function", "function": {"name": "get_time", "description": "A city's time.", "parameters": CITY}},
]


@pytest.mark.usefixtures("no_other_engine")
@pytest.mark.matrix
def test_it_calls_a_tool_under_auto_and_uses_its_result(tmp_path):
    with serve_example("tools.yaml", "vllm", tmp_path, maxModelLen=2048) as served:
        for stream in (False, True):
            messages = [{"role": "user", "content": "What is the weather in Lima?"}]
            (call,) = ask(served, stream, messages, tools=TOOLS).message.tool_calls
            assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Lima"})
            messages += [
                {"role": "assistant", "tool_calls": [call.model_dump(include={"id", "type", "function"})]},
                {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 37}'},
            ]
            answer = ask(served, stream, messages, tools=TOOLS, max_tokens=40)
            assert ("37" in answer.message.content, answer.message.tool_calls) == (True, None)
