import json

import pytest

from tests.server.routes import ending_of, text_of
from tests.server.test_auto_works_on_every_model import calls, result, says
from tests.server.test_tool_calls_are_checked import RATING, TOOLS, outcome, used
from tests.support.front import HELLO, error_of, events
from tests.support.script import Say
from textgen_runtime.constraints import loose

COMPLETIONS = "/v1/completions"


class TestALimitThatTheCallerDidNotSend:
    LONG = "word " * 1700

    @pytest.fixture
    def front(self, engine, serve):
        engine.context = 2048
        return serve(
            live={"generation": {"defaults": {"maxTokens": 512}, "presets": [{"name": "a", "maxTokens": 999}]}}
        )

    @pytest.mark.parametrize("fields", [{}, {"preset": "a"}, {"tools": TOOLS}, {"response_format": RATING}])
    def test_is_cut_to_what_the_prompt_leaves(self, engine, front, fields):
        reply = front.chat(messages=[says("user", self.LONG)], **fields).raise_for_status()
        assert reply.json()["usage"]["prompt_tokens"] + engine.requests[-1]["max_tokens"] in range(2000, 2048)

    def test_is_left_alone_where_it_fits(self, engine, front):
        front.chat(messages=[says("user", "word " * 1000)]).raise_for_status()
        assert engine.requests[-1]["max_tokens"] == 512

    def test_may_be_the_routes_own(self, engine, serve):
        engine.context = 2048
        serve().api.post(COMPLETIONS, json={"prompt": [1] * 2040}).raise_for_status()
        assert engine.requests[-1]["max_tokens"] == 7

    def test_differs_from_one_that_it_sent(self, front):
        reply = front.chat(messages=[says("user", self.LONG)], max_tokens=512)
        assert error_of(reply) == (400, "context_length_exceeded")


def test_the_engine_gets_one_system_message_and_it_leads(engine, front):
    front.chat(messages=[says("system", "One."), says("developer", "Two."), *HELLO, says("system", "Three.")])
    assert engine.requests[-1]["messages"] == [says("system", "One.\n\nTwo.\n\nThree."), *HELLO]


@pytest.mark.parametrize("arguments", ['{"zone": "Li', "[1]", "null", "[" * 5000], ids=lambda text: text[:12])
def test_past_arguments_that_are_no_object_reach_the_engine_inside_one(engine, front, arguments):
    front.chat(messages=[*HELLO, calls(a=arguments), result("a", "Bad arguments.")], tools=TOOLS).raise_for_status()
    (call,) = engine.requests[-1]["messages"][1]["tool_calls"]
    assert list(json.loads(call["function"]["arguments"]).values()) == [arguments]


def test_no_think_in_the_system_message_is_told_to_the_engines_reasoning_parser(engine, front):
    front.chat(messages=[says("system", "Be brief. /no_think"), *HELLO])
    assert engine.requests[-1]["chat_template_kwargs"]["enable_thinking"] is False


@pytest.mark.parametrize(
    ("earlier", "latest", "told"),
    [
        ("Hi", "Why? /no_think\n", False),
        ("/no_think Hi", "Why?", False),
        ("Hi /no_think", "Why? /think", None),
        ("Hi", "What does /no_think do?", None),
    ],
)
def test_so_is_a_users_latest_switch(engine, front, earlier, latest, told):
    front.chat(messages=[says("user", earlier), says("assistant", "Hello."), says("user", latest)])
    assert engine.requests[-1].get("chat_template_kwargs", {}).get("enable_thinking") is told


def crawl(mode, **fields):
    parameters = {"type": "object", "properties": {"depth": {"type": "integer"}, "mode": mode}}
    return {"type": "function", "function": {"name": "crawl", "parameters": parameters, **fields}}


UNREADABLE = [
    {"$ref": "#/$defs/Mode"},
    {"$ref": "mode.json"},
    {"type": "str"},
    {"type": "string", "required": True},
    {"type": "string", "pattern": "(a"},
    {"oneOf": [{"type": "str"}, {"type": "string"}]},
    {"not": {"type": "int"}},
    {"minLength": -1, "multipleOf": 0.0, "type": ["string", "string"]},
    {"dependencies": {"a": "b"}},
    {"anyOf": [{}], "items": {"$ref": "#/properties/mode/anyOf/" + "1" * 5000}},
    "string",
]


class TestALooseTool:
    def test_has_its_null_keywords_dropped(self, engine, front):
        tool = crawl({"type": "string", "enum": None, "default": None, "items": {"required": None}}, strict=True)
        reply = front.chat(tools=[tool], tool_choice="required").raise_for_status()
        assert "x-textgen-notice" not in reply.headers
        assert '{"type":"string","default":null,"items":{}}' in engine.requests[-1]["messages"][0]["content"]

    def test_is_named_in_a_notice_and_checked_as_far_as_it_can_be_read(self, engine, front, subtests):
        for mode in UNREADABLE:
            with subtests.test(mode=str(mode)[:80]):
                good = ("crawl", {"depth": 1, "mode": "a"})
                engine.script(Say(*used("crawl", {"depth": "deep"})), Say(*used(*good)))
                reply = front.chat(tools=[*TOOLS, crawl(mode)])
                assert outcome(reply) == ("tool_calls", "", [good])
                assert "'crawl'" in reply.headers["x-textgen-notice"]

    def test_keeps_the_patterns_that_can_be_read(self, engine, front):
        tool = crawl({"type": "string", "pattern": "^/tmp/"})
        tool["function"]["parameters"]["properties"]["other"] = {"pattern": "("}
        engine.script(*(Say(*used("crawl", {"mode": path})) for path in ("/etc/a", "/tmp/a")))
        assert outcome(front.chat(tools=[tool]))[2] == [("crawl", {"mode": "/tmp/a"})]

    def test_is_not_made_stricter_through_a_definition(self, engine, front):
        tool = crawl({"not": {"$ref": "#/$defs/x"}})
        tool["function"]["parameters"]["$defs"] = {"x": {"type": "string", "pattern": "("}}
        engine.script(Say(*used("crawl", {"mode": "y"})))
        assert outcome(front.chat(tools=[tool]))[2] == [("crawl", {"mode": "y"})]

    def test_does_not_refuse_a_response_format(self, front):
        assert front.chat(tools=[crawl(UNREADABLE[0])], response_format=RATING).status_code == 200

    def test_is_refused_by_name_if_it_is_strict_or_a_call_is_forced(self, engine, front):
        named = {"type": "function", "function": {"name": "crawl"}}
        for choice, strict in (("auto", True), ("required", False), (named, False)):
            reply = front.chat(tools=[*TOOLS, crawl(UNREADABLE[0], strict=strict)], tool_choice=choice)
            assert (error_of(reply), "'crawl'" in reply.text) == ((400, "invalid_constraint"), True)
        assert not engine.requests

    def test_keeps_its_exact_numbers_and_the_properties_that_are_named_as_keywords(self):
        bounds = '{"maximum":0.10000000000000000001,"minimum":1e-99999999999999999999999}'
        kept = f'"properties":{{"type":{{"const":null}},"required":{bounds}}}'
        assert loose.well_formed(f'{{"required":null,{kept}}}') == f"{{{kept}}}"


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
class TestMoreStopStringsThanTheEngineTakes:
    STOPS = (*(f"<{number}>" for number in range(63)), "END")

    @pytest.mark.parametrize("stream", [False, True])
    def test_end_the_reply_all_the_same(self, engine, front, stream):
        engine.script(Say("One <6", "x E", "ND two"))
        reply = front.chat(stop=self.STOPS, stream=stream)
        assert (text_of(reply), ending_of(reply)["finish_reason"]) == ("One <6x ", "stop")
        assert "stop" not in engine.requests[-1]

    @pytest.mark.parametrize(
        ("fields", "text"),
        [({"echo": True}, "END a"), ({"min_tokens": 2}, "END a"), ({"include_stop_str_in_output": True}, "END")],
    )
    def test_mean_what_they_would_to_the_engine(self, engine, front, fields, text):
        engine.script(Say("END", " a", "END b"))
        reply = front.api.post(COMPLETIONS, json={"prompt": "END", "stop": self.STOPS, **fields})
        assert reply.json()["choices"][0]["text"] == text


def test_each_chunk_of_a_stream_counts_the_tokens_so_far(engine, front):
    engine.script(Say("a", "b", "c"))
    reply = front.chat(stream=True, stream_options={"include_usage": True, "continuous_usage_stats": True})
    pieces = [each for each in events(reply)[:-2] if each["choices"][0]["delta"].get("content")]
    assert [each["usage"]["completion_tokens"] for each in pieces] == [1, 2, 3]


@pytest.mark.parametrize("dialect", ["sglang"])
def test_the_context_is_sglangs_cache_where_that_is_shorter(serve, engine):
    engine.settings = {"max_req_input_len": 1000}
    assert serve().api.post("/tokenize", json={"prompt": "a"}).json()["max_model_len"] == 1000
