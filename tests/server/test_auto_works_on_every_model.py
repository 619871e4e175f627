import json
import re

import pytest

from tests.server.test_tool_calls_are_checked import COUNT, SPELL, TOOLS, listed, outcome
from tests.support.front import HELLO, error_of
from tests.support.script import Fail, Gate, Say
from tests.support.scripted_engine import rendered

CALL = listed(COUNT)[1:-1]


def asked_for(*calls):
    return f'{{"tool_calls": {listed(*calls)}}}'


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


def calls(content=None, **arguments):
    made = [{"id": key, "function": {"name": "spell", "arguments": text}} for key, text in arguments.items()]
    return says("assistant", content, tool_calls=made)


def result(key, text):
    return says("tool", text, tool_call_id=key)


REPLIES = {
    "a call": (asked_for(COUNT), ("tool_calls", "", [COUNT])),
    "two calls after text": (f"Well.\n{asked_for(COUNT, SPELL)}", ("tool_calls", "Well.", [COUNT, SPELL])),
    "a bare call": (CALL, ("tool_calls", "", [COUNT])),
    "a list in a fence": (f"```json\n{listed(COUNT, SPELL)}\n```", ("tool_calls", "", [COUNT, SPELL])),
    "a call in a tag": (f"<tool_call>\n{CALL}\n</tool_call>", ("tool_calls", "", [COUNT])),
    "calls in tags, in any order": (
        f'So:<tool_call>{{"arguments": {{"x": "a"}}, "name": "spell"}}</tool_call> and <tool_call>{CALL}',
        ("tool_calls", "So:", [SPELL, COUNT]),
    ),
    "OpenAI's spelling": (f'{{"type": "function", "function": {CALL}}}', ("tool_calls", "", [COUNT])),
    "a call in an argument": (asked_for(("spell", {"x": CALL})), ("tool_calls", "", [("spell", {"x": CALL})])),
    **{
        name: (text, ("stop", text, []))
        for name, text in {
            "text": "It is {sunny}. \n",
            "other JSON": '```json\n[{"name": "count"}, {"name": "Ada", "arguments": 2}]\n```',
            "an example in prose": f"It would look like:\n```json\n{CALL}\n```\nShall I, by <tool_call>?",
            "white space": " \n",
            "text that ends as a call begins": 'See {"tool_ca',
        }.items()
    },
}


WRONG = [
    listed(("count", {"x": "a"})),
    CALL[:-2],
    f"[{CALL}, 3]",
    '{"tool_calls": []}',
    '<tool_call>{"name": "erase", "arguments": {}}</tool_call>',
]


class TestWithNoParser:
    @pytest.fixture
    def front(self, serve):
        return serve(tool_parser=False)

    def test_calls_and_text_are_told_apart_however_they_arrive(self, engine, front, subtests):
        for name, (text, expected) in REPLIES.items():
            for stream, pieces in ((False, [text]), (True, text), (True, re.findall(r"(?s).{1,7}", text))):
                with subtests.test(name, stream=stream):
                    engine.script(Say(*pieces))
                    assert outcome(front.chat(tools=TOOLS, stream=stream)) == expected

    def test_the_front_describes_the_tools_and_the_engine_gets_a_grammar(self, engine, front):
        front.chat(tools=TOOLS).raise_for_status()
        (sent,) = engine.requests
        assert not {"tools", "tool_choice"} & sent.keys()
        assert all(word in sent["messages"][0]["content"] for word in ("count", "spell", "tool_calls"))
        assert "spell" in engine.grammar_in(sent)

    def test_text_is_streamed_as_it_comes(self, engine, front):
        engine.script(Say("It is", gate := Gate()))
        stream = front.begin_chat(tools=TOOLS, stream=True).head()
        assert any(b"It is" in line for line in stream)
        gate.open()

    def test_a_cut_call_is_neither_a_call_nor_text(self, engine, front):
        engine.script(Say("Well. ", asked_for(COUNT)[:-9], finish="length"))
        assert outcome(front.chat(tools=TOOLS)) == ("length", "Well.", [])

    def test_a_stop_string_does_not_cut_a_call(self, engine, front):
        engine.script(Say(*asked_for(COUNT)), Say("Warm", ": very"))
        assert outcome(front.chat(tools=TOOLS, stop=":")) == ("tool_calls", "", [COUNT])
        assert outcome(front.chat(tools=TOOLS, stop=":")) == ("stop", "Warm", [])

    @pytest.mark.parametrize("wrong", WRONG)
    def test_after_an_invalid_call_the_model_can_write_only_a_valid_one(self, engine, front, wrong):
        engine.script(wrong)  # the next reply is the shortest that its grammar allows
        reply = front.chat(tools=TOOLS, stream=True)
        assert (outcome(reply)[0], reply.headers["x-textgen-attempts"]) == ("tool_calls", "2")


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_an_engine_that_we_did_not_start_is_asked_whether_it_has_a_parser(engine, serve, dialect):
    if dialect == "sglang":
        engine.settings = {"tool_call_parser": None}
    else:
        engine.default = lambda body: Say(Fail(400, "auto needs a parser")) if "tools" in body else Say("Hi")
    front = serve()
    engine.script(asked_for(COUNT))
    assert outcome(front.chat(tools=TOOLS)) == ("tool_calls", "", [COUNT])


def only_text(body):
    """As SmolLM2's."""
    return rendered({"messages": [says(each["role"], each["content"]) for each in body["messages"]]})


def alternating(body):
    """As Gemma 2's."""
    if any(each["role"] != ("user", "assistant")[at % 2] for at, each in enumerate(body["messages"])):
        raise ValueError("roles must alternate")
    return only_text(body)


def dropping_results(body):
    return rendered({**body, "messages": [each for each in body["messages"] if each["role"] != "tool"]})


def one_call_at_a_time(body):
    """As Llama 3's."""
    if any(len(each.get("tool_calls", ())) > 1 for each in body["messages"]):
        raise ValueError("one call at a time")
    return rendered(body)


def mistral(body):
    messages = body["messages"]
    made = [call["id"] for each in messages for call in each.get("tool_calls", ())]
    if "chat_template_kwargs" in body:
        raise ValueError("chat_template is not supported")
    if not all(re.fullmatch("[a-zA-Z0-9]{9}", key) for key in made):
        raise ValueError("an id has 9 letters and digits")
    if made != [each["tool_call_id"] for each in messages if each["role"] == "tool"]:
        raise ValueError("calls and results differ")
    if any(each.get("tool_calls") and each["content"] for each in messages):
        raise ValueError("content or calls, and not both")
    if "tool user" in " ".join(each["role"] for each in messages):
        raise ValueError("user after tool")
    shown = [each for each in messages if each["role"] != "system" or messages[-1]["role"] == "user"]
    return rendered({**body, "messages": shown})


def serving(template, engine, serve, **config):
    engine.template = lambda body: template(body) if "messages" in body else body["prompt"]
    return serve(**config)


ONE, TWO = '{"x": "w1"}', '{"x": "w2"}'
HISTORIES = {
    "one call": [calls(a=ONE), result("a", "w3")],
    "two calls": [calls(a=ONE, b=TWO), result("a", "w3"), result("b", "w4")],
    "text beside a call": [calls("w5", a=ONE), result("a", "w3")],
    "a question after the result": [calls(a=ONE), result("a", "w3"), says("user", "w4")],
    "no result": [calls(a=ONE), says("user", "w4")],
    "no call": [says("assistant", "w1"), result("a", "w3")],
    "cut arguments": [calls(a='{"x": "w1'), result("a", "w3")],
    "a late system message": [says("assistant", "w1"), says("developer", "w2"), says("user", "w3")],
}


@pytest.mark.parametrize("template", [rendered, only_text, alternating, dropping_results, one_call_at_a_time, mistral])
def test_all_of_a_conversation_reaches_the_prompt_on_every_template(engine, serve, template, subtests):
    front = serving(template, engine, serve, warmup={})
    for name, history in HISTORIES.items():
        for choice in ("auto", "required", "none"):
            with subtests.test(name, choice=choice):
                messages = [says("system", "w0"), *HELLO, *history]
                front.chat(messages=messages, tools=TOOLS, tool_choice=choice, enable_thinking=False).raise_for_status()
                prompt = template(engine.requests[-1])
                assert set(re.findall(r"\bw\d\b", prompt)) == set(re.findall(r"\bw\d\b", json.dumps(messages)))
                assert ("count" in prompt) == (choice != "none")


def test_a_template_that_takes_the_calls_keeps_them_with_ids_that_it_takes(engine, serve):
    front = serving(mistral, engine, serve)
    for _ in range(2):
        reply = front.chat(messages=[*HELLO, *HISTORIES["two calls"]], tools=TOOLS, enable_thinking=True)
    first, second = engine.requests
    assert (first["tool_choice"], len(first["messages"][1]["tool_calls"]), first) == ("auto", 2, second)
    assert "enable_thinking" in reply.headers["x-textgen-notice"]


def test_warmup_fails_on_a_template_that_loses_a_result_however_it_is_written(engine, serve):
    def first_message(body):
        return only_text({"messages": body["messages"][:1]})

    problem = serving(first_message, engine, serve, state="Failed", warmup={}).status()["problem"]
    assert "leaves an earlier call and a call's result out of the prompt" in problem["message"]


def test_results_that_are_written_as_the_users_still_go_with_their_calls(engine, serve):
    engine.context = 400
    front = serving(only_text, engine, serve)
    turn = [*HELLO, calls(a=ONE), result("a", "word " * 50), says("assistant", "Done.")]
    reply = front.chat(messages=[*turn * 9, *HELLO], tools=TOOLS, truncation="auto", max_tokens=20)
    assert int(reply.headers["x-textgen-truncated"]) % len(turn) == 0
    assert error_of(front.chat(messages=[*turn * 9, *HELLO], tools=TOOLS)) == (400, "context_length_exceeded")
