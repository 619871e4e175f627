"""What keeps a constraint from making an answer worse means the same on every engine."""

import json
import math

import jsonschema
import pytest

from testbed import engines
from tests.real.cases import USUAL, each_engine, on, one_engine, with_parsers
from tests.server.routes import ending_of, text_of
from tests.support.background import until

ASK = [{"role": "user", "content": "What is the capital of France?"}]
four_in_the_matrix = on(*USUAL, matrix=engines.ENVIRONMENT)


def chat(served, messages=ASK, **fields):
    body = {"messages": messages, "temperature": 0, **fields}
    return served.http.post("/v1/chat/completions", json=body).raise_for_status()


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@with_parsers(*USUAL)
def test_a_model_that_begins_with_a_space_keeps_its_first_choice(served, stream):
    opened = {
        "messages": [{"role": "user", "content": "Name a big US city."}],
        "chat_template_kwargs": {"opening": "The biggest city is New"},
        "describe_constraint": False,
    }
    assert text_of(chat(served, max_tokens=1, **opened)) == " York"
    choices = {"guided_choice": ["York", "ark"], "stream": stream}
    assert text_of(chat(served, **opened, **choices)) == "York"
    assert text_of(chat(served, **opened, **choices, allow_leading_space=False)) == "ark"


@one_engine
def test_a_nullable_number_can_be_null(served):
    schema = {"type": "object", "properties": {"floor": {"nullable": True, "type": "number"}}, "required": ["floor"]}
    asked = [{"role": "user", "content": 'Repeat exactly: {"floor": null}'}]
    assert json.loads(text_of(chat(served, asked, json_schema=schema, max_tokens=30))) == {"floor": None}


@four_in_the_matrix
def test_scores_are_the_models_own_probabilities_of_whole_turns(served):
    def tokens(**fields):
        return served.http.post("/tokenize", json=fields).raise_for_status().json()["tokens"]

    def chance(choice):
        turn = tokens(prompt=f"{choice}<|im_end|>")
        echo = {"prompt": prompt + turn, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
        logprobs = ending_of(served.http.post("/v1/completions", json=echo))["logprobs"]["token_logprobs"]
        return math.exp(sum(logprobs[len(prompt) :][: len(turn)]))

    prompt = tokens(messages=ASK)
    chances = {choice: chance(choice) for choice in ("Paris", "Paris.", "France")}
    reply = chat(served, guided_choice=list(chances), choice_scores=True, describe_constraint=False, temperature=1.5)
    expected = {choice: each / sum(chances.values()) for choice, each in chances.items()}
    assert ending_of(reply)["choice_scores"] == pytest.approx(expected, rel=0.3)
    assert text_of(reply) == max(chances, key=chances.get)


@on("vllm", "sglang")
def test_scoring_computes_the_prompt_once(served, engine):
    def cached():
        name = {"vllm": "vllm:prefix_cache_hits_total", "sglang": "sglang:cached_tokens_total"}[engine]
        lines = served.http.get(f"{served.admin_url}/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    before, choices = cached(), ["one", "two", "six"]
    chat(served, [{"role": "user", "content": "Count. " * 120}], guided_choice=choices, choice_scores=True)
    until(lambda: cached() - before >= 256 * (len(choices) - 1))  # An engine may count after it has answered.


@each_engine
def test_logprobs_are_taken_after_the_mask_and_before_the_temperature(served):
    def chances(temperature):
        fields = {"guided_choice": ["7", "8"], "allow_leading_space": False, "logprobs": True, "top_logprobs": 2}
        first = ending_of(chat(served, temperature=temperature, **fields))["logprobs"]["content"][0]
        return {each["token"]: math.exp(each["logprob"]) for each in first["top_logprobs"]}

    greedy = chances(0)
    assert sum(greedy.values()) == pytest.approx(1, abs=0.02)
    assert chances(0.1) == pytest.approx(greedy, abs=0.05)


STORY = {
    "type": "object",
    "properties": {"story": {"type": "string"}, "stars": {"enum": [1, 12, 123]}, "title": {"type": "string"}},
    "required": ["story", "stars", "title"],
}
RAMBLE = {"messages": [{"role": "user", "content": "Tell a long story."}], "max_tokens": 40, "on_limit": "finish"}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@four_in_the_matrix
def test_an_answer_that_runs_into_the_limit_is_finished_within_it(served, stream):
    no_quotes = {str(token): -8 for token in closing_tokens(served)}
    reply = chat(served, json_schema=STORY, stream=stream, logit_bias=no_quotes, describe_constraint=False, **RAMBLE)
    jsonschema.validate(json.loads(text_of(reply)), STORY)
    assert (ending_of(reply)["finish_reason"], ending_of(reply)["shortened"]) == ("stop", True)
    assert served.http.post("/tokenize", json={"prompt": text_of(reply)}).json()["count"] <= RAMBLE["max_tokens"]


def closing_tokens(served):
    return [
        served.http.post("/tokenize", json={"prompt": text}).json()["tokens"][0] for text in ('",', '.",', '"', '."')
    ]
