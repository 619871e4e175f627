"""What Anthropic's and OpenAI's fields need of the engine itself."""

import anthropic
import pytest

from tests.real.cases import each_engine, one_engine

COUNT = [{"role": "user", "content": "Count from one to nine."}]
ASKED = {"model": "smol", "max_tokens": 24, "messages": COUNT, "extra_body": {"temperature": 0}}


@pytest.fixture
def client(served):
    with anthropic.Anthropic(base_url=served.url, api_key="-", max_retries=0, _strict_response_validation=True) as made:
        yield made


@each_engine
def test_a_message_is_continued_up_to_a_stop_sequence(client):
    begun = [*COUNT, {"role": "assistant", "content": "1, 2, 3, 4,"}]
    with client.messages.stream(**ASKED | {"messages": begun}, stop_sequences=["7", "never"]) as stream:
        opening, message = next(iter(stream)).message.model_copy(deep=True), stream.get_final_message()
    assert (message.content[0].text.strip(), message.stop_reason, message.stop_sequence) == (
        "5, 6,",
        "stop_sequence",
        "7",
    )
    assert opening.usage.input_tokens > 0


@each_engine
def test_the_count_of_tokens_is_what_a_message_uses(client):
    schema = {"type": "object", "properties": {"odd": {"type": "boolean"}}, "required": ["odd"]}
    fields = {"system": "Be brief.", "output_config": {"format": {"type": "json_schema", "schema": schema}}}
    usage = client.messages.create(**ASKED, **fields).usage
    counted = client.messages.count_tokens(model="smol", messages=COUNT, **fields)
    assert counted.input_tokens == usage.input_tokens + usage.cache_read_input_tokens


@each_engine
def test_a_limit_past_the_context_is_no_error(client):
    message = client.messages.create(**ASKED | {"max_tokens": 20_000}, stop_sequences=[" "])
    assert message.stop_reason == "stop_sequence"


@each_engine
def test_a_response_has_the_logprobs_of_its_text(served):
    fields = {"model": "smol", "input": COUNT, "max_output_tokens": 4, "temperature": 0, "top_logprobs": 2}
    *events, last = served.openai.responses.create(**fields, include=["message.output_text.logprobs"], stream=True)
    streamed = [each.token for event in events if event.type == "response.output_text.delta" for each in event.logprobs]
    for response in (last.response, served.openai.responses.create(**fields)):
        (part,) = response.output[0].content
        assert [len(each.top_logprobs) for each in part.logprobs] == [2] * 4
        assert "".join(each.token for each in part.logprobs) == part.text == "".join(streamed)


@one_engine
def test_every_effort_is_taken(served):
    for effort in ("none", "minimal", "low", "medium", "high", "xhigh", "max"):
        reply = served.openai.chat.completions.create(
            model="smol", messages=COUNT, max_tokens=1, reasoning_effort=effort
        )
        assert reply.usage.completion_tokens == 1
