"""A tool loop, whole and streamed. Prints each last answer. With `forced`, the first call is not left to the model."""

import sys

import anthropic

url, choice = sys.argv[1:]
client = anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0)
CITY = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 12}}, "required": ["city"]}
TOOLS = [{"name": "get_weather", "description": "Get the current weather in a city.", "input_schema": CITY}]


def whole(**fields):
    return client.messages.create(**fields)


def streamed(**fields):
    with client.messages.stream(**fields) as stream:
        return stream.get_final_message()


for create in (whole, streamed):
    turns = [{"role": "user", "content": "What is the weather in Paris?"}]
    fields = {"model": "smol", "max_tokens": 64, "tools": TOOLS, "messages": turns, "extra_body": {"temperature": 0}}
    asking = create(
        **fields, tool_choice={"type": "tool", "name": "get_weather"} if choice == "forced" else {"type": "auto"}
    )
    call = asking.content[-1]
    assert (asking.stop_reason, call.name, type(call.input["city"])) == ("tool_use", "get_weather", str), asking
    turns.append({"role": "assistant", "content": asking.content})
    turns.append(
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "31 degrees"}]}
    )
    answer = create(**fields, tool_choice={"type": "none" if choice == "forced" else "auto"})
    assert answer.usage.input_tokens > 0
    print(repr(answer.content[-1].text))
