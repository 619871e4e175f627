"""The Messages API through Anthropic's own client, which is told to validate every reply and event."""

import json

import anthropic
import pytest
from pydantic import BaseModel

from tests.server.routes import MESSAGES
from tests.support.front import HELLO, events
from tests.support.script import Fail, Gate, Say, Think, Use

ASKED = {"model": "smol", "max_tokens": 50, "messages": HELLO}
ZONE = {"type": "object", "properties": {"zone": {"type": "string"}}, "required": ["zone"]}
TOOLS = [{"name": "clock", "description": "The time.", "input_schema": ZONE}, {"name": "f", "input_schema": {}}]
LIMA = '{"zone": "Lima"}'

streamed_and_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Verdict(BaseModel):
    salty: bool


def client_of(front, key="none"):
    return anthropic.Anthropic(base_url=front.url, api_key=key, max_retries=0, _strict_response_validation=True)


@pytest.fixture
def client(front):
    with client_of(front) as client:
        yield client


def create(client, stream, **fields):
    if not stream:
        return client.messages.create(**ASKED | fields)
    with client.messages.stream(**ASKED | fields) as reply:
        return reply.get_final_message()


def post(front, path=MESSAGES, **fields):
    return front.api.post(path, json=ASKED | fields)


@streamed_and_not
@pytest.mark.parametrize(
    ("reply", "kinds", "reason"),
    [
        (Say("Hel", "lo"), ["text"], "end_turn"),
        (Say(), ["text"], "end_turn"),
        (Say(Think("Hm"), finish="length"), ["thinking"], "max_tokens"),
        (Say(Use("clock", LIMA)), ["tool_use"], "tool_use"),
        (
            Say(Think("H"), "So", Use("f", "{}"), Use("f", "{}")),
            ["thinking", "text", "tool_use", "tool_use"],
            "tool_use",
        ),
    ],
    ids=["text", "nothing", "cut", "a call", "everything"],
)
def test_a_reply_is_blocks_with_a_reason(engine, client, stream, reply, kinds, reason):
    engine.script(reply)
    message = create(client, stream, tools=TOOLS)
    assert ([block.type for block in message.content], message.stop_reason) == (kinds, reason)
    assert message.usage.output_tokens == len(reply.steps)
    assert (
        message.usage.input_tokens
        == client.messages.count_tokens(model="smol", messages=HELLO, tools=TOOLS).input_tokens
    )


def test_each_block_of_a_stream_is_started_filled_and_stopped_in_turn(engine, front):
    engine.script(Say(Think("H"), Think("m"), "So", Use("clock", LIMA)))
    stream = post(front, tools=TOOLS, stream=True)
    steps = [(each.get("index"), each.get("delta", {}).get("type") or each["type"]) for each in events(stream)]
    blocks = [["thinking_delta", "thinking_delta", "signature_delta"], ["text_delta"], ["input_json_delta"]]
    inner = [
        (at, step)
        for at, deltas in enumerate(blocks)
        for step in ("content_block_start", *deltas, "content_block_stop")
    ]
    assert steps == [(None, "message_start"), *inner, (None, "message_delta"), (None, "message_stop")]
    names = [line[7:] for line in stream.text.split("\n") if line.startswith("event: ")]
    assert names == [each["type"] for each in events(stream)]


@streamed_and_not
def test_a_tool_loop_reaches_the_engine_whole(engine, client, stream):
    engine.script(Say(Think("A plan."), "Wait.", Use("clock", LIMA), Use("f", "{}")))
    first = create(client, stream, tools=TOOLS)
    clock, other = first.content[2:]
    assert (clock.name, clock.input) == ("clock", {"zone": "Lima"})
    results = [
        {"type": "tool_result", "tool_use_id": clock.id, "content": [{"type": "text", "text": "Noon."}]},
        {"type": "tool_result", "tool_use_id": other.id, "content": "No such file.", "is_error": True},
        {"type": "text", "text": "Go on."},
    ]
    turns = [*HELLO, {"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    assert create(client, stream, tools=TOOLS, messages=turns, system="Be brief.").content[0].text == "Hello there."
    system, _, said, *rest = engine.requests[-1]["messages"]
    assert (system["content"], said["content"], said["reasoning_content"]) == ("Be brief.", "Wait.", "A plan.")
    assert [json.loads(call["function"]["arguments"]) for call in said["tool_calls"]] == [clock.input, {}]
    assert [(each["role"], each.get("tool_call_id"), each["content"]) for each in rest] == [
        ("tool", said["tool_calls"][0]["id"], "Noon."),
        ("tool", said["tool_calls"][1]["id"], "The tool failed.\nNo such file."),
        ("user", None, "Go on."),
    ]


@streamed_and_not
def test_tool_choice(engine, client, stream):
    engine.script(LIMA, f'[{{"name": "clock", "arguments": {LIMA}}}]', Say(Use("clock", LIMA), Use("f", "{}")))
    for choice in (
        {"type": "tool", "name": "clock"},
        {"type": "any"},
        {"type": "auto", "disable_parallel_tool_use": True},
    ):
        (call,) = create(client, stream, tools=TOOLS, tool_choice=choice).content
        assert (call.name, call.input) == ("clock", {"zone": "Lima"})
    create(client, stream, tools=TOOLS, tool_choice={"type": "none"})
    assert "clock" not in json.dumps(engine.requests[-1])


def test_structured_output_is_checked_and_retried(engine, client):
    engine.script('{"salty": "very"}', '{"salty": true}')
    assert client.messages.parse(**ASKED, output_format=Verdict).parsed_output == Verdict(salty=True)
    assert [bool(engine.grammar_in(each)) for each in engine.requests] == [True, True]

    engine.default = lambda body: Say('{"salty": "very"}')
    for stream in (False, True):
        with pytest.raises(anthropic.APIStatusError, match="failed its check"):
            create(
                client, stream, output_config={"format": {"type": "json_schema", "schema": Verdict.model_json_schema()}}
            )


def test_tokens_are_counted_with_the_schema_that_the_model_is_told(client):
    fields = {"output_config": {"format": {"type": "json_schema", "schema": ZONE}}}
    plain, told = (client.messages.count_tokens(model="smol", messages=HELLO, **each) for each in ({}, fields))
    assert plain.input_tokens < told.input_tokens == create(client, False, **fields).usage.input_tokens


@streamed_and_not
def test_a_reply_ends_at_a_stop_sequence_or_where_the_context_does(engine, client, stream):
    engine.script(Say("One E", "ND two"))
    stopped = create(client, stream, stop_sequences=[*"vwxyz".upper(), "END"])
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == ("One ", "stop_sequence", "END")

    engine.default = lambda body: Say(*[" a"] * body["max_tokens"], finish="length")
    long = [{"role": "user", "content": "word " * (engine.context - 30)}]
    assert create(client, stream, messages=long, max_tokens=20_000).stop_reason == "model_context_window_exceeded"


def test_a_stream_begins_with_the_count_of_its_input(front):
    first, *_, last, _ = events(post(front, stream=True))
    assert first["message"]["usage"]["input_tokens"] == last["usage"]["input_tokens"] > 0


def test_a_schema_beside_its_place_is_refused(engine, front):
    form = {"type": "json_schema", "schema": ZONE}
    misplaced = [{"output_config": form}, {"format": form}, {"output_config": {"format": {"type": "json_schema"}}}]
    misplaced += [
        {"output_config": {"format": form}, "regex": "a"},
        {"output_config": {"format": form}, "output_format": form},
    ]
    assert [post(front, **fields).status_code for fields in misplaced] == [400] * len(misplaced)
    assert not engine.requests


@streamed_and_not
def test_thinking_is_switched_and_can_be_left_out(engine, client, stream):
    engine.default = lambda body: Say(Think("Hm."), "So.")
    create(client, stream, thinking={"type": "disabled"}, output_config={"effort": "high"})
    assert engine.requests[-1]["chat_template_kwargs"]["enable_thinking"] is False
    for display, shown in (("summarized", "Hm."), ("omitted", "")):
        thought, said = create(client, stream, thinking={"type": "adaptive", "display": display}).content
        assert (thought.thinking, bool(thought.signature), said.text) == (shown, True, "So.")
        assert engine.requests[-1]["chat_template_kwargs"]["enable_thinking"] is True
        create(client, stream, messages=[*HELLO, {"role": "assistant", "content": [thought, said]}, *HELLO])
        assert engine.requests[-1]["messages"][1]["reasoning_content"] == "Hm."


def test_the_assistants_last_message_is_continued(engine, front):
    begun = [*HELLO, {"role": "assistant", "content": "The answer is"}]
    assert post(front, messages=begun).is_success
    assert engine.requests[-1].items() >= {"continue_final_message": True, "add_generation_prompt": False}.items()
    assert post(front, messages=begun, regex="a").json()["error"]["param"] == "messages"
    assert post(front, messages=[*HELLO, {"role": "assistant", "content": ""}]).is_success
    assert (engine.requests[-1]["messages"], "continue_final_message" in engine.requests[-1]) == (HELLO, False)


def test_neighbouring_turns_are_one_and_a_cleared_instruction_is_gone(engine, front):
    def turn(role, text, **fields):
        return {"role": role, "content": text, **fields}

    past, current = (turn("system", text, clear_at="next_user_message") for text in ("Past.", "Current."))
    current["output_config"] = {"effort": "low"}
    turns = [turn("user", "a"), past, turn("user", "b"), current, turn("assistant", "c"), turn("assistant", "d")]
    assert post(front, messages=turns, output_config={"effort": "high"}).is_success
    sent = engine.requests[-1]
    assert sent["messages"] == [turn("system", "Current."), turn("user", "a\nb"), turn("assistant", "c\nd")]
    assert (sent["reasoning_effort"], "chat_template_kwargs" in sent) == ("low", False)


def test_no_tokens_only_warm_the_cache(engine, front, client):
    message = create(client, False, max_tokens=0)
    assert (message.content, message.stop_reason, message.usage.output_tokens) == ([], "max_tokens", 0)
    assert [(each["messages"], each["max_tokens"]) for each in engine.requests] == [(HELLO, 1)]
    assert post(front, max_tokens=0, stream=True).json()["error"]["param"] == "stream"


def test_documents_of_text_are_read_and_a_line_that_would_defeat_the_cache_is_not(engine, front):
    system = [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: cch=1f3a;", "Be brief.")]
    blocks = [
        {"type": "document", "title": "Notes", "source": {"type": "text", "media_type": "text/plain", "data": "One."}},
        {"type": "search_result", "title": "Hit", "source": "wiki", "content": [{"type": "text", "text": "Two."}]},
    ]
    assert post(front, system=system, messages=[{"role": "user", "content": blocks}]).is_success
    assert [each["content"] for each in engine.requests[-1]["messages"]] == [
        "Be brief.",
        "Notes\nOne.\nHit\nwiki\nTwo.",
    ]


@pytest.mark.parametrize(
    ("content", "param"),
    [
        ([{"type": "text"}], "messages[0].content[0].text"),
        ([{"type": "image", "source": "a.png"}], "messages[0].content[0].source"),
        ([{"type": "tool_use", "id": "1", "name": "f", "input": {}}], "messages[0].content[0]"),
        ([{"type": "tool_result", "content": "a"}], "messages[0].content[0].tool_use_id"),
        ([{"type": "tool_result", "tool_use_id": "1", "content": 7}], "messages[0].content[0].content"),
        (
            [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_result"}]}],
            "messages[0].content[0].content[0]",
        ),
        ([], "messages[0].content"),
    ],
)
def test_a_malformed_block_is_named(front, content, param):
    reply = post(front, messages=[{"role": "user", "content": content}])
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


def test_errors_have_anthropics_shape(engine, front, client):
    engine.script(Say(Fail()))
    long = [{"role": "user", "content": "word " * 5000}]
    replies = [post(front), post(front, temperature=9), post(front, model="other"), front.api.get(MESSAGES)]
    replies += [post(front, f"{MESSAGES}/count_tokens", messages=[]), post(front, messages=long)]
    errors = [anthropic.types.ErrorResponse.model_validate(reply.json()).error for reply in replies]
    assert [(reply.status_code, error.type) for reply, error in zip(replies, errors, strict=True)] == [
        (502, "api_error"),
        (400, "invalid_request_error"),
        (404, "not_found_error"),
        (405, "invalid_request_error"),
        (400, "invalid_request_error"),
        (400, "invalid_request_error"),
    ]
    assert errors[-1].message.startswith("prompt is too long")

    engine.script(Say("Hel", gate := Gate(), Fail()))
    stream = client.messages.create(**ASKED, stream=True)
    gate.open()
    with pytest.raises(anthropic.APIStatusError, match="out of memory"):
        list(stream)


def test_the_key_goes_in_anthropics_header(serve, tmp_path):
    (keys := tmp_path / "keys").mkdir()
    (keys / "team").write_text("right")
    front = serve(keys=keys)
    with client_of(front, "right") as right, client_of(front, "wrong") as wrong:
        assert right.messages.create(**ASKED).stop_reason == "end_turn"
        with pytest.raises(anthropic.AuthenticationError) as refused:
            wrong.messages.create(**ASKED)
    assert refused.value.body["error"]["type"] == "authentication_error"


def test_the_beta_client_and_the_requests_id(client):
    reply = client.beta.messages.with_raw_response.create(**ASKED, betas=["any"])
    assert reply.parse().content[0].text == "Hello there."
    assert reply.request_id == reply.headers["x-request-id"]
