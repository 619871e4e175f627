"""The `openai` client builds its objects without validating them, so these tests validate."""

import json

import openai
import pytest
from openai.types import Completion, Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.server.routes import ask
from tests.support.front import HELLO, events
from tests.support.script import Fail, Gate, Say, Think, Use

FUNCTION = {"name": "f", "parameters": {"type": "object"}}
REPLIES = {
    "text": Say("Hel", "lo"),
    "nothing": Say(),
    "cut": Say(Think("Hm"), finish="length"),
    "everything": Say(Think("H"), Think("m"), "Hel", "lo", Use("f", "{}"), Use("f", '{"a": 1}')),
}
TEXT_ITEM = ["output_item.added", "content_part.added", "{}.delta", "{}.delta", "{}.done", "content_part.done"]
CALL_ITEM = ["output_item.added", "function_call_arguments.delta", "function_call_arguments.done", "output_item.done"]


def strictly(kind, value):
    return kind.model_validate_json(json.dumps(value), strict=True)


def respond(front, **fields):
    return ask(front, "/v1/responses", tools=[{"type": "function", **FUNCTION}], **fields)


@pytest.fixture(scope="module")
def response_events():
    adapter = TypeAdapter(ResponseStreamEvent)
    return lambda stream: [adapter.validate_json(json.dumps(event), strict=True) for event in events(stream)]


@pytest.fixture
def client(front):
    return openai.OpenAI(base_url=f"{front.url}/v1", api_key="none", max_retries=0, http_client=front.api)


@pytest.mark.parametrize("reply", REPLIES)
def test_chat(engine, front, reply):
    engine.default = lambda body: REPLIES[reply]
    fields = {"tools": [{"type": "function", "function": FUNCTION}], "n": 2}
    whole = strictly(ChatCompletion, front.chat(**fields).json())
    *chunks, done = events(front.chat(stream=True, stream_options={"include_usage": True}, **fields))
    *chunks, last = [strictly(ChatCompletionChunk, chunk) for chunk in chunks]
    assert (done, last.choices, last.usage) == ("[DONE]", [], whole.usage)
    assert len({chunk.id for chunk in chunks}) == 1
    for choice in whole.choices:
        own = [each for chunk in chunks for each in chunk.choices if each.index == choice.index]
        assert own[0].delta.role == "assistant"
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + [choice.finish_reason]


def test_completions_and_models(front):
    whole = strictly(Completion, ask(front, "/v1/completions", prompt=["a", "b"], n=2).json())
    assert [choice.index for choice in whole.choices] == [0, 1, 2, 3]
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (2, 8)
    # OpenAI's own unfinished chunks do not fit its type, which has no null finish reason.
    assert strictly(Completion, events(ask(front, "/v1/completions", stream=True))[-2]).choices[0].finish_reason
    (card,) = front.api.get("/v1/models").json()["data"]
    assert strictly(Model, card) == strictly(Model, front.api.get("/v1/models/smol").json())


@pytest.mark.parametrize("reply", REPLIES)
def test_responses(engine, front, response_events, reply):
    engine.default = lambda body: REPLIES[reply]
    whole = strictly(Response, respond(front).json())
    streamed = response_events(respond(front, stream=True))
    assert [event.sequence_number for event in streamed] == list(range(len(streamed)))
    assert whole.status == ("incomplete" if reply == "cut" else "completed")
    assert (streamed[0].response.output, streamed[-1].type) == ([], f"response.{whole.status}")

    def items(response):
        return [item.model_dump(exclude={"id"}) for item in response.output]

    assert items(streamed[-1].response) == items(whole)
    assert [event.item for event in streamed if event.type.endswith("item.done")] == streamed[-1].response.output


def test_each_item_of_a_response_is_opened_filled_and_closed_in_turn(engine, front):
    engine.script(REPLIES["everything"])
    stream = respond(front, stream=True)
    expected = ["created", "in_progress"]
    for kind in ("reasoning_text", "output_text"):
        expected += [*(step.format(kind) for step in TEXT_ITEM), "output_item.done"]
    expected = [f"response.{step}" for step in (*expected, *CALL_ITEM * 2, "completed")]
    assert [event["type"] for event in events(stream)] == expected
    assert [line[7:] for line in stream.text.split("\n") if line.startswith("event: ")] == expected


def test_a_responses_output_can_be_sent_back_as_input(engine, client):
    engine.script(REPLIES["everything"])
    with client.responses.stream(model="smol", input=HELLO, tools=[{"type": "function", **FUNCTION}]) as stream:
        first = stream.get_final_response()
    ids = [item.call_id for item in first.output if item.type == "function_call"]
    results = [{"type": "function_call_output", "call_id": id, "output": "done"} for id in ids]
    assert client.responses.create(model="smol", input=[*HELLO, *first.output, *results]).output_text == "Hello there."
    _, said, *answered = engine.requests[-1]["messages"]
    assert (said["content"], [call["id"] for call in said["tool_calls"]]) == ("Hello", ids)
    assert [message["tool_call_id"] for message in answered] == ids


def test_state_and_hosted_tools_are_refused(front):
    for fields in ({"previous_response_id": "resp_1"}, {"tools": [{"type": "web_search"}]}):
        assert ask(front, "/v1/responses", **fields).json()["error"]["code"] == "unsupported_parameter"


def test_the_client_raises_for_an_error_inside_a_stream(engine, front, client, response_events):
    for create, prompt in ((client.chat.completions.create, "messages"), (client.responses.create, "input")):
        engine.script(Say("Hel", gate := Gate(), Fail()))
        stream = create(model="smol", stream=True, **{prompt: HELLO})
        gate.open()
        with pytest.raises(openai.APIError, match="out of memory"):
            list(stream)
    engine.script("b")
    failed = response_events(ask(front, "/v1/responses", stream=True, regex="a"))
    assert [event.type for event in failed[-2:]] == ["error", "response.failed"]
