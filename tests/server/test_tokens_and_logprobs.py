import json

import pytest

from tests.server.routes import ask
from tests.support import scripted_engine
from tests.support.front import error_of, events
from tests.support.script import Say

PROMPT = "One two three"


@pytest.fixture
def logprobs(monkeypatch):
    """Has the engine put these with each of its choices."""
    chunk, given = scripted_engine._Reply._chunk, {}

    def with_logprobs(reply, field, said, *rest):
        made = chunk(reply, field, said, *rest)
        made["choices"][0]["logprobs"] = given if said["content"] else None
        return made

    monkeypatch.setattr(scripted_engine._Reply, "_chunk", with_logprobs)
    return given


def tokens(front):
    return front.api.post("/tokenize", json={"prompt": PROMPT}).json()["tokens"]


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_detokenize_undoes_tokenize(front):
    for ids, text in ((tokens(front), PROMPT), ([], "")):
        assert front.api.post("/detokenize", json={"tokens": ids}).json() == {"prompt": text}


@pytest.mark.parametrize("config", [{"vocab_size": 100}, {"text_config": {"vocab_size": 100}}])
def test_a_token_id_past_the_vocabulary_never_reaches_the_engine(engine, serve, tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    front = serve(weights_dir=str(tmp_path))
    refused = [
        ask(front, "/v1/completions", prompt=[[1], [100, 1]]),
        front.api.post("/generate", json={"input_ids": [100]}),
        front.api.post("/generate", json={"input_ids": [100], "sampling_params": {"max_new_tokens": 0}}),
    ]
    assert [error_of(reply) for reply in refused] == [(400, "invalid_request")] * 3
    assert not engine.requests
    assert ask(front, "/v1/completions", prompt=[99]).is_success


def test_logprobs_come_back_whole_streamed_and_gathered_from_a_stream(engine, front, logprobs):
    logprobs["content"] = [entry := {"token": "a", "logprob": -0.5}]
    engine.default = lambda body: Say("a", "a")
    assert front.chat(logprobs=True, top_logprobs=2).json()["choices"][0]["logprobs"] == logprobs
    assert engine.requests[-1].items() >= {"logprobs": True, "top_logprobs": 2}.items()
    _, *pieces, _, _ = events(front.chat(logprobs=True, stream=True))
    assert [piece["choices"][0]["logprobs"] for piece in pieces] == [logprobs] * 2
    assert front.chat(logprobs=True, stop_on_loop=True).json()["choices"][0]["logprobs"] == {"content": [entry] * 2}


def test_top_logprobs_alone_ask_for_logprobs_as_on_the_responses_route(engine, front):
    assert front.chat(top_logprobs=2).is_success
    assert engine.requests[-1].items() >= {"logprobs": True, "top_logprobs": 2}.items()


def test_the_tokens_of_a_prompt_past_the_context_are_not_sent_on(engine, front):
    long = "word " * engine.context
    scored = ask(front, "/v1/completions", prompt=long, guided_choice=["a", "b"], choice_scores=True)
    read = front.api.post("/generate", json={"text": long, "sampling_params": {"max_new_tokens": 0}})
    assert [error_of(scored), error_of(read)] == [(400, "context_length_exceeded")] * 2
    assert not engine.requests


def test_generate_with_no_new_tokens_scores_the_prompt(front, logprobs):
    logprobs.update(tokens=["One", " two", " three", "!"], token_logprobs=[None, -1, -2, -3])
    body = {"text": PROMPT, "sampling_params": {"max_new_tokens": 0}, "return_logprob": True, "logprob_start_len": 1}
    reply, ids = front.api.post("/generate", json=body).json(), tokens(front)
    assert (reply["text"], reply["meta_info"]["completion_tokens"]) == ("", 0)
    assert reply["meta_info"]["input_token_logprobs"] == [[None, ids[1], None], [-2, ids[2], None]]
    assert error_of(front.api.post("/generate", json={**body, "model": "other"})) == (404, "model_not_found")
