"""Requests as agents, SDKs and evaluation harnesses send them."""

import json

import pytest
from openai.types.responses import Response

from tests.server.routes import MESSAGES, ask
from tests.support.front import CHAT, HELLO, error_of, events
from tests.support.images import data_url, image_part, square
from tests.support.script import Say, Use

RESPONSES = "/v1/responses"
RED = data_url(square("red"))
TASK = {"type": "object", "properties": {"task": {"type": "string"}}}
START = {"type": "function", "name": "start_helper", "parameters": TASK}
TEAM = {"type": "namespace", "name": "team", "description": "Helpers.", "tools": [START]}
CALL = {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "ok"}

streamed_and_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def tool(name, parameters=TASK, **fields):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **fields}}


def response_of(reply):
    whole = reply.raise_for_status().headers["content-type"] == "application/json"
    return Response.model_validate(reply.json() if whole else events(reply)[-1]["response"])


def offered(engine):
    return {each["function"]["name"]: each["function"] for each in engine.requests[-1]["tools"]}


@streamed_and_not
def test_a_call_comes_back_with_its_namespace_and_can_be_sent_back(engine, front, stream):
    tools = [START, TEAM, TEAM | {"name": "crew"}]
    engine.script(Say(Use("team__start_helper", "{}"), Use("start_helper", "{}")))
    calls = response_of(ask(front, RESPONSES, tools=tools, stream=stream)).output
    assert [(call.namespace, call.name) for call in calls] == [("team", "start_helper"), (None, "start_helper")]
    assert list(offered(engine)) == ["start_helper", "team__start_helper", "crew__start_helper"]
    assert "Helpers." in offered(engine)["team__start_helper"]["description"]

    outputs = [OUTPUT | {"call_id": call.call_id} for call in calls]
    assert ask(front, RESPONSES, tools=tools, input=[*HELLO, *(call.to_dict() for call in calls), *outputs]).is_success
    past = engine.requests[-1]["messages"][1]["tool_calls"]
    assert [call["function"]["name"] for call in past] == ["team__start_helper", "start_helper"]


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "start_helper"},
        {"type": "function", "name": "start_helper", "namespace": "team"},
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "namespace", "name": "team"}]},
    ],
)
def test_a_tool_in_a_namespace_can_be_forced(front, choice):
    reply = ask(front, RESPONSES, tools=[START | {"name": "f"}, TEAM], tool_choice=choice)
    (call,) = response_of(reply).output
    assert (call.namespace, call.name, reply.json()["tool_choice"]) == ("team", "start_helper", choice)


@streamed_and_not
def test_a_custom_tool_takes_free_text(engine, front, stream):
    shell = {"type": "custom", "name": "shell"}
    engine.script('{"input": 7}', json.dumps({"input": 'echo "a"\n'}))
    reply = ask(front, RESPONSES, tools=[START, shell], tool_choice=shell, stream=stream)
    (call,) = response_of(reply).output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "shell", 'echo "a"\n')
    if stream:
        assert [each["delta"] for each in events(reply) if each["type"].endswith("input.delta")] == [call.input]

    output = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "a"}
    assert ask(front, RESPONSES, tools=[shell], input=[*HELLO, call.to_dict(), output]).is_success
    _, said, result = engine.requests[-1]["messages"]
    assert (json.loads(said["tool_calls"][0]["function"]["arguments"]), result["content"]) == (
        {"input": call.input},
        "a",
    )


@streamed_and_not
def test_arguments_that_the_model_wrote_as_a_string_are_read_and_checked(engine, front, stream):
    engine.script(*(Say(Use("start_helper", json.dumps(text))) for text in ('{"task": 7}', '{"task": "a"}')))
    (call,) = response_of(ask(front, RESPONSES, tools=[START], stream=stream)).output
    assert (call.arguments, len(engine.requests)) == ('{"task": "a"}', 2)


def test_a_forced_name_that_two_namespaces_have_is_refused(front):
    choice = {"type": "function", "name": "start_helper"}
    reply = ask(front, RESPONSES, tools=[TEAM, TEAM | {"name": "crew"}], tool_choice=choice)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "tool_choice")
    assert "namespace" in reply.text


def test_allowed_tools_are_the_only_ones(engine, front):
    def chat(mode, *names):
        allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": name}} for name in names]}
        return front.chat(tools=[tool("f"), tool("g")], tool_choice={"type": "allowed_tools", "allowed_tools": allowed})

    (call,) = chat("required", "g").json()["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "g"
    engine.script(Say(Use("f", "{}")), Say(Use("g", "{}")))
    (call,) = chat("auto", "g").json()["choices"][0]["message"]["tool_calls"]
    assert (call["function"]["name"], list(offered(engine))) == ("g", ["g"])
    assert [error_of(each) for each in (chat("auto", "h"), chat("required"))] == [(400, "invalid_request")] * 2


def test_the_search_that_codex_offers_unasked_is_left_out_with_a_notice(engine, front):
    reply = ask(front, RESPONSES, tools=[START, {"type": "web_search", "external_web_access": False}])
    assert list(offered(engine)) == ["start_helper"]
    assert "web_search" in reply.headers["x-textgen-notice"]
    live = ask(front, RESPONSES, tools=[START, {"type": "web_search", "external_web_access": True}])
    assert (error_of(live), live.json()["error"]["param"]) == ((400, "unsupported_parameter"), "tools[1].type")


@pytest.mark.parametrize(
    "thinking",
    [
        {"summary": [], "content": [{"type": "reasoning_text", "text": "my plan"}]},
        {"summary": [{"type": "summary_text", "text": "my plan"}]},
    ],
    ids=["text", "summary"],
)
def test_reasoning_inside_a_tool_loop_reaches_the_engine_as_on_the_chat_route(engine, front, thinking):
    said = {"role": "assistant", "content": "Wait."}
    assert ask(
        front, RESPONSES, input=[*HELLO, {"type": "reasoning", "id": "rs_1", **thinking}, said, CALL, OUTPUT]
    ).is_success
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "c1", "content": "ok"}
    assert front.chat(
        messages=[*HELLO, said | {"reasoning_content": "my plan", "tool_calls": [call]}, result]
    ).is_success
    responded, chatted = (request["messages"] for request in engine.requests)
    assert responded == chatted
    assert "my plan" in json.dumps(responded)


@pytest.mark.parametrize("kind", [{"type": "item_reference"}, {}], ids=["typed", "bare"])
def test_a_reference_names_the_remedy_unless_it_is_to_reasoning(engine, front, kind):
    refused = ask(front, RESPONSES, input=[*HELLO, kind | {"id": "msg_1"}, *HELLO])
    assert error_of(refused) == (400, "unsupported_parameter")
    assert "store: false" in refused.json()["error"]["message"]
    assert ask(front, RESPONSES, input=[kind | {"id": "rs_1"}, *HELLO]).is_success
    assert engine.requests[-1]["messages"] == HELLO


def test_a_response_says_that_it_was_not_stored(front):
    reply = ask(front, RESPONSES, store=True)
    assert (reply.json()["store"], "stores nothing" in reply.headers["x-textgen-notice"]) == (False, True)


@pytest.mark.parametrize("route", [CHAT, "/v1/completions", RESPONSES, MESSAGES])
def test_harmless_fields_never_reach_the_engine(engine, front, route):
    harmless = {"store": True, "verbosity": "low", "prompt_cache_retention": "24h", "client_metadata": {"a": "b"}}
    assert ask(front, route, **harmless).is_success
    assert not harmless.keys() & engine.requests[-1].keys()


@pytest.mark.parametrize(("effort", "thinks"), [("none", False), ("high", True)])
def test_an_effort_switches_thinking_over_the_services_default(engine, serve, effort, thinks):
    front = serve(live={"generation": {"defaults": {"enableThinking": not thinks}}})
    for reply in (front.chat(reasoning_effort=effort), ask(front, RESPONSES, reasoning={"effort": effort})):
        assert reply.is_success
    assert {
        (each["reasoning_effort"], each["chat_template_kwargs"]["enable_thinking"]) for each in engine.requests
    } == {(effort, thinks)}


def test_developer_messages_join_the_instructions(engine, front):
    developer = {"role": "developer", "content": [{"type": "input_text", "text": "Never delete files."}]}
    assert ask(front, RESPONSES, instructions="You fix code.", input=[developer, *HELLO]).is_success
    system = {"role": "system", "content": "You fix code.\n\nNever delete files."}
    assert engine.requests[-1]["messages"] == [system, *HELLO]


def test_cut_arguments_in_a_responses_history_do_no_harm(engine, front):
    assert ask(front, RESPONSES, input=[*HELLO, CALL | {"arguments": '{"zone": "Li'}, OUTPUT]).is_success
    assert "zone" in engine.requests[-1]["messages"][1]["tool_calls"][0]["function"]["arguments"]


@pytest.mark.parametrize(("route", "field"), [(RESPONSES, "parameters"), (MESSAGES, "input_schema")])
def test_an_unreadable_tool_is_refused_only_if_it_is_strict(front, route, field):
    crawl = {"name": "crawl", field: {"type": "object", "properties": {"mode": {"$ref": "#/$defs/Mode"}}}}
    crawl |= {"type": "function"} if route == RESPONSES else {}
    assert "crawl" in ask(front, route, tools=[crawl]).raise_for_status().headers["x-textgen-notice"]
    strict = ask(front, route, tools=[crawl | {"strict": True}])
    assert (strict.status_code, "crawl" in strict.text) == (400, True)


@pytest.mark.parametrize("route", [CHAT, "/v1/completions"])
def test_running_usage_is_in_every_chunk_and_is_each_choices_own(engine, front, route):
    engine.default = lambda body: Say("a", "b", "c")
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, total, _ = events(ask(front, route, n=2, stream=True, stream_options=options))
    for index in (0, 1):
        counts = [each["usage"]["completion_tokens"] for each in chunks if each["choices"][0]["index"] == index]
        assert (counts[-4:], total["usage"]["completion_tokens"]) == ([1, 2, 3, 3], 6)


def picture(route, url):
    """A part that shows an image, and one that holds a text."""
    if route == MESSAGES:
        inline = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
        return {"type": "image", "source": inline if url.startswith("data:") else {"type": "url", "url": url}}, "text"
    return (
        ({"type": "input_image", "image_url": url}, "input_text") if route == RESPONSES else (image_part(url), "text")
    )


@pytest.mark.parametrize(("route", "field"), [(CHAT, "messages"), (RESPONSES, "input"), (MESSAGES, "messages")])
def test_an_image_keeps_its_place_and_is_never_fetched(engine, front, route, field):
    def show(url):
        image, kind = picture(route, url)
        one, two, three = ({"type": kind, "text": text} for text in ("One", "two", "three"))
        return ask(front, route, **{field: [{"role": "user", "content": [one, two, image, three]}]})

    refused = show(f"{engine.url}/red.png")
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, f"{field}[0].content[2]")
    assert ("bytes" in refused.text, list(engine.requests)) == (True, [])
    assert show(RED).is_success
    parts = [{"type": "text", "text": "One\ntwo"}, image_part(RED), {"type": "text", "text": "three"}]
    assert engine.requests[-1]["messages"] == [{"role": "user", "content": parts}]


def test_an_image_in_a_tools_result_reaches_the_model(engine, front):
    assert ask(front, RESPONSES, input=[*HELLO, CALL, OUTPUT | {"output": [picture(RESPONSES, RED)[0]]}]).is_success
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "f", "input": {}}]}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [picture(MESSAGES, RED)[0]]}
    assert ask(front, MESSAGES, messages=[*HELLO, use, {"role": "user", "content": [result]}]).is_success
    assert [request["messages"][-1]["content"] for request in engine.requests] == [[image_part(RED)]] * 2


def test_a_part_may_be_a_bare_string(engine, front):
    assert front.chat(messages=[{"role": "user", "content": ["One", {"type": "text", "text": "two"}]}]).is_success
    assert engine.requests[-1]["messages"][0]["content"] == "One\ntwo"


def test_what_vllm_takes_beyond_openais_types(engine, front):
    call = {"id": "c1", "function": {"name": "f", "arguments": "{}"}}
    said = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, "So."], "function_call": {}}
    turns = [*HELLO, said | {"tool_calls": [call]}, {"role": "tool", "tool_call_id": "c1", "content": None}]
    untyped = {"function": {"name": "f"}}
    assert front.chat(messages=turns, tools=[untyped], tool_choice=untyped).is_success
    _, sent, result = engine.requests[-1]["messages"]
    assert (sent["reasoning_content"], sent["content"], result["content"]) == ("Hm.", "So.", "")


def test_a_number_may_be_spelled_as_the_engines_allow(engine, front):
    turns = [{"role": "user", "content": "null"}]
    assert front.chat(messages=turns, max_tokens=5.0, temperature="0.5", stop="null").is_success
    sent = engine.requests[-1]
    assert json.dumps([sent["max_tokens"], sent["temperature"], sent["stop"]]) == '[5, 0.5, ["null"]]'
    assert sent["messages"] == turns
    for name, value in (("max_tokens", 5.5), ("temperature", "nan"), ("temperature", "3")):
        assert front.chat(**{name: value}).json()["error"]["param"] == name


def test_a_tools_result_needs_no_id(engine, front):
    assert front.chat(messages=[*HELLO, {"role": "tool", "content": "Noon."}]).is_success
    assert engine.requests[-1]["messages"][-1] == {"role": "tool", "content": "Noon."}


def test_a_tool_may_be_declared_twice_if_it_is_the_same(engine, front):
    assert front.chat(tools=[tool("f"), tool("f")]).is_success
    assert len(engine.requests[-1]["tools"]) == 1
    for tools in ([tool("f"), tool("f", {"type": "object"})], [tool("f")] * 513):
        assert front.chat(tools=tools).json()["error"]["param"] == "tools"


@pytest.mark.parametrize("name", ["input_schema", "inputSchema"])
def test_a_tools_schema_under_another_dialects_name_is_refused(front, name):
    function = {"name": "f", name: TASK}
    assert front.chat(tools=[{"function": function}]).json()["error"]["param"] == f"tools[0].function.{name}"
    flat = {"type": "function", **function}
    assert ask(front, RESPONSES, tools=[flat]).json()["error"]["param"] == f"tools[0].{name}"
    assert ask(front, RESPONSES, tools=[flat | {"parameters": TASK}]).is_success


def test_a_tool_that_anthropics_choice_names_is_not_left_to_the_model(front):
    reply = ask(front, MESSAGES, tools=[{"name": "f", "input_schema": TASK}], tool_choice={"name": "f"})
    assert reply.json()["error"]["param"] == "tool_choice.type"


def test_an_indented_body_does_not_break_the_events_that_repeat_its_tools(front):
    body = json.dumps({"input": "Hello", "tools": [START, TEAM], "stream": True}, indent=2)
    assert events(front.api.post(RESPONSES, content=body))[-1]["response"]["tools"][0] == START


def test_another_dialects_field_is_honoured_or_refused(engine, front):
    assert front.chat(stop_sequences=["there"], reasoning={"effort": "none"}).is_success
    assert (engine.requests[-1]["stop"], engine.requests[-1]["reasoning_effort"]) == (["there"], "none")
    for name in ("system", "instructions", "input"):
        assert front.chat(**{name: "Be brief."}).json()["error"]["param"] == name
    engine.script(Say(Use("f", "{}"), Use("f", "{}")))
    reply = ask(front, MESSAGES, tools=[{"name": "f", "input_schema": {}}], parallel_tool_calls=False)
    assert len(reply.json()["content"]) == 1


def test_tools_in_namespaces_count_toward_the_limit(front):
    def namespace(name, size):
        return TEAM | {"name": name, "tools": [START | {"name": f"f{number}"} for number in range(size)]}

    more = {"type": "additional_tools", "role": "developer", "tools": [namespace("b", 257)]}
    reply = ask(front, RESPONSES, tools=[namespace("a", 256)], input=[more, *HELLO])
    assert (reply.status_code, "512" in reply.text) == (400, True)


def test_no_tokens_without_an_echo_is_refused(front):
    reply = ask(front, "/v1/completions", max_tokens=0)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "max_tokens")
