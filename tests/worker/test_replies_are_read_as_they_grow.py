"""Characters, stop strings, reasoning and tool calls: a stream and a whole reply say the same."""

import json

import pytest

TOOLS = [{"type": "function", "function": {"name": "weather"}}]


@pytest.fixture(params=["whole", "streamed"])
def reply(request, worker):
    def to(script, **fields):
        """The reasoning, the text, the calls and the finish reason."""
        worker.model.say(script)
        if request.param == "whole":
            choices, key = [worker.choice(**fields)], "message"
        else:
            choices, key = [event["choices"][0] for event in worker.events(**fields)], "delta"
        said = [choice[key] for choice in choices]
        calls = [call["function"] for each in said for call in each.get("tool_calls", ())]
        return (
            "".join(each.get("reasoning", "") for each in said),
            "".join(each["content"] for each in said),
            [(call["name"], json.loads(call["arguments"])) for call in calls],
            choices[-1]["finish_reason"],
        )

    return to


def test_a_character_of_several_tokens_stays_whole(reply):
    assert reply("海 👍🏽 é") == ("", "海 👍🏽 é", [], "stop")
    assert reply("海水", max_tokens=5) == ("", "海", [], "length")


def test_control_tokens_are_no_text(reply):
    assert reply("a<|im_start|>b")[1] == "ab"


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"stop": "ea is s"}, "the s"),
        ({"stop": ["salty", "is"]}, "the sea "),
        ({"stop": ["sea is salty", "a i"]}, "the se"),
        ({"stop": "is sweet"}, "the sea is salty 海水"),
        ({"stop": "海水!"}, "the sea is salty 海水"),
        ({"stop": "水"}, "the sea is salty 海"),
        ({"stop": "is", "include_stop_str_in_output": True}, "the sea is"),
        ({"stop": " s", "min_tokens": 3}, "the sea is"),
    ],
    ids=str,
)
def test_the_text_ends_at_the_first_stop_string(reply, fields, text):
    assert reply("the sea is salty 海水", **fields) == ("", text, [], "stop")


def test_a_stream_holds_back_only_what_may_begin_a_stop_string(worker):
    worker.model.say("the sea is salty")
    pieces = [event["choices"][0]["delta"]["content"] for event in worker.events(stop="sea was")]
    assert pieces == ["the", " ", "sea i", "s salty", ""]


def test_reasoning_that_the_model_or_the_template_opens(reply):
    assert reply("<think>海?</think>\n\nblue", stop="?") == ("海?", "blue", [], "stop")
    assert reply("hm</think>blue", chat_template_kwargs={"opening": "<think>\n"}) == ("hm", "blue", [], "stop")
    assert reply("<think>the sea", max_tokens=2) == ("the", "", [], "length")


def test_a_tag_inside_an_answer_is_text(reply):
    assert reply("the <think>a</think>")[:2] == ("", "the <think>a</think>")


def test_a_constraint_waits_for_the_end_of_the_reasoning(reply):
    constraint = {"structured_outputs": {"grammar": 'root ::= "\\n" "晴"'}}
    assert reply("<think>the sky<|im_end|></think>blue", **constraint)[1:] == ("\n晴", [], "stop")
    assert reply("<think>the sky</think>blue", **constraint) == ("the sky", "\n晴", [], "stop")
    for declined in ({"enable_thinking": False}, {"opening": "<think>\n\n</think>\n\n"}):
        assert reply("<think>the sky", chat_template_kwargs=declined, **constraint) == ("", "\n晴", [], "stop")


def call(arguments):
    return f"<tool_call>\n{json.dumps({'name': 'weather', 'arguments': arguments})}\n</tool_call>"


def test_tool_calls_are_taken_out_of_the_text(reply):
    first, second = {"city": "a </tool_call> b"}, {"days": [1, 2]}
    expected = ("hm", "Wait <tool.", [("weather", first), ("weather", second)], "tool_calls")
    assert reply(f"<think>hm</think>Wait <tool.\n{call(first)}\n{call(second)}\n", tools=TOOLS) == expected


def test_a_call_that_lacks_only_its_closing_tag_counts(reply):
    assert reply(call({}).removesuffix("</tool_call>"), tools=TOOLS)[2:] == ([("weather", {})], "tool_calls")


def test_what_is_no_call_stays_text(reply):
    assert reply("a <tool_call>{oops}</tool_call> ", tools=TOOLS) == (
        "",
        "a <tool_call>{oops}</tool_call> ",
        [],
        "stop",
    )
    assert reply(call({})) == reply(call({}), tools=TOOLS, tool_choice="none") == ("", call({}), [], "stop")
    assert reply(call({}), tools=TOOLS, max_tokens=16)[2:] == ([], "length")
