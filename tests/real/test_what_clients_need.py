"""What the front adds to each engine, so that a client's request means the same on all."""

import pytest

from tests.real.cases import each_engine, on
from tests.real.test_tools_and_reasoning import ask

PROMPT = "Paris is the capital of"


def complete(served, **fields):
    reply = served.http.post("/v1/completions", json={"prompt": PROMPT, "temperature": 0, **fields})
    assert reply.is_success, reply.text
    return reply.json()


@each_engine
def test_a_prompt_is_scored_with_nothing_generated(served):
    ids = served.http.post("/tokenize", json={"prompt": f"{PROMPT} France"}).json()["tokens"]
    reply = complete(served, prompt=[f"{PROMPT} France", f"{PROMPT} soup", ids], max_tokens=0, echo=True, logprobs=0)
    right, wrong, as_ids = (choice["logprobs"]["token_logprobs"] for choice in reply["choices"])
    assert [choice["text"] for choice in reply["choices"]] == [
        f"{PROMPT} {end}" for end in ("France", "soup", "France")
    ]
    assert (len(right), right[0], reply["usage"]["completion_tokens"]) == (len(ids), None, 0)
    assert right[-1] == pytest.approx(as_ids[-1], abs=0.1)
    assert right[-1] > wrong[-1] + 5


@each_engine
def test_the_last_of_64_stop_strings_ends_the_reply(served):
    text = complete(served, max_tokens=8)["choices"][0]["text"]
    stops = [*(f"<{number}>" for number in range(63)), text[3:9]]
    (choice,) = complete(served, max_tokens=8, stop=stops)["choices"]
    assert (choice["text"], choice["finish_reason"]) == (text[:3], "stop")


@each_engine
def test_the_stop_string_is_named_to_anthropics_clients(served):
    body = {"model": "smol", "max_tokens": 30, "temperature": 0, "stop_sequences": ["@@", " "]}
    reply = served.http.post("/v1/messages", json={**body, "messages": [{"role": "user", "content": "Who are you?"}]})
    assert (reply.json()["stop_reason"], reply.json()["stop_sequence"]) == ("stop_sequence", " ")


@each_engine
def test_usage_runs_with_the_stream(served):
    options = {"include_usage": True, "continuous_usage_stats": True}
    asked = [{"role": "user", "content": "Count from one to nine."}]
    chunks = served.openai.chat.completions.create(
        model="smol", messages=asked, max_tokens=4, temperature=0, stream=True, stream_options=options
    )
    counts = [chunk.usage.completion_tokens for chunk in chunks if chunk.choices and chunk.choices[0].delta.content]
    assert (counts == sorted(set(counts)), counts[0] > 0, counts[-1]) == (True, True, 4)


@on("vllm", "sglang")
def test_a_repeated_prompt_is_reported_as_cached(served):
    replies = [complete(served, prompt="cached word " * 150, max_tokens=1) for _ in range(2)]
    assert replies[1]["usage"]["prompt_tokens_details"]["cached_tokens"] >= 256


@on("vllm")
def test_a_seed_repeats_a_reply_whose_prompt_was_computed_in_chunks(served):
    """The first request is chunked, and the second, whose prompt is cached, is not."""
    asked = [{"role": "user", "content": "Tell me of a seed. " * 110}]
    first, second = (ask(served, False, asked, seed=7, temperature=1.5, max_tokens=8) for _ in range(2))
    assert first.message.content == second.message.content
