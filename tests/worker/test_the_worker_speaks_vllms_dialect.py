"""Its routes and errors, alone and behind the real front."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.background import until
from tests.support.front import LocalFront
from tests.support.toy_model import toy_worker, write_folder


@pytest.mark.parametrize(
    ("fields", "param", "said"),
    [
        ({"bad_words": ["a"]}, "bad_words", "leave it out"),
        ({"structured_outputs": {"regex": "a"}}, "regex", "leave it out"),
        ({"structured_outputs": {"grammar": "root ::= root"}}, "structured_outputs", "no base case"),
        ({"structured_outputs": {"grammar": 'root ::= "a"'}, "ignore_eos": True}, "ignore_eos", "constraint"),
        ({"n": 2}, "n", "2"),
        ({"temperature": -1}, "temperature", ">= 0"),
        ({"logit_bias": {"99999": 1}}, "logit_bias", "99999"),
        ({"stop_token_ids": [99999]}, "stop_token_ids", "99999"),
        ({"prompt": [99999]}, "prompt", "99999"),
        ({"prompt": ""}, "prompt", "empty"),
        ({"min_tokens": 9, "max_tokens": 8}, "min_tokens", "8"),
        ({"top_logprobs": 2}, "top_logprobs", "logprobs: true"),
        ({"tools": [{}]}, "tool_choice", "engine.toolParser"),
        ({"max_tokens": 510}, "messages", "maximum context length is 512"),
        ({"prompt": [5] * 512}, "messages", "the prompt has 512"),
        ({"prompt": "a" * 2_000_000}, "messages", "2000000 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_honoured_is_a_400_before_the_stream_opens(toy_folder, fields, param, said):
    with toy_worker(toy_folder) as worker:
        reply = worker.post(stream=True, **fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert said in reply.json()["error"]["message"]


def test_a_text_that_would_take_gigabytes_to_tokenize_is_refused(worker):
    assert worker.http.post("/tokenize", json={"prompt": "z" * 100_000}).json()["count"] == 100_000
    reply = worker.http.post("/tokenize", json={"prompt": "海" * 400_000})
    assert reply.status_code == 400
    assert "1200000 bytes" in reply.json()["error"]["message"]


def test_a_reply_with_no_limit_ends_at_the_context(worker):
    reply = worker.post().json()
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["total_tokens"]) == ("length", 512)


def test_a_stream_counts_its_tokens(worker):
    options = {"include_usage": True, "continuous_usage_stats": True}
    events = worker.events(prompt="a", max_tokens=3, stream_options=options)
    assert [event["usage"]["completion_tokens"] for event in events] == [1, 2, 3, 3]
    assert events[-1]["choices"] == []
    assert 'vllm:generation_tokens_total{model_name="toy"}' in worker.http.get("/metrics").text


def test_a_failure_in_mid_stream_is_an_error_event(worker):
    noise = worker.model.noise
    worker.model.logits_after = lambda tokens: noise(tokens) * (float("nan") if len(tokens) > 2 else 1)
    *_, last = worker.post(prompt=[5], stream=True).text.strip().splitlines()
    assert json.loads(last.removeprefix("data: "))["error"]["code"] == 500


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_routes_answer_during_a_step_and_a_client_that_leaves_is_dropped(worker, stream):
    stepping, may_go_on = threading.Event(), threading.Event()

    def slow(tokens):
        stepping.set()
        assert may_go_on.wait(60)
        return worker.model.noise(tokens)

    worker.model.logits_after = slow
    body = json.dumps({"prompt": "a", "max_tokens": 500, "stream": stream}).encode()
    with socket.create_connection(("127.0.0.1", httpx.URL(worker.url).port)) as client:
        client.sendall(b"POST /v1/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
        assert stepping.wait(60)
        assert worker.http.get("/health").status_code == 200
        assert 'vllm:num_requests_running{model_name="toy"} 1.0' in worker.http.get("/metrics").text
        assert worker.http.post("/tokenize", json={"prompt": "the sea"}).json()["count"] == 2
    until(lambda: worker.scheduler.running[0].cancelled)
    may_go_on.set()
    until(lambda: not worker.scheduler.running)
    assert (worker.scheduler.totals.generation_tokens, worker.scheduler.cache_usage) == (1, 0)


def test_many_clients_at_once_each_get_their_own_reply(toy_folder):
    with toy_worker(toy_folder, context=64, blocks=20) as worker, ThreadPoolExecutor(12) as clients:

        def ask(number):
            return worker.choice(prompt=[number + 2], max_tokens=30, return_token_ids=True)["token_ids"]

        assert list(clients.map(ask, range(24))) == list(map(ask, range(24)))


def test_the_front_warms_it_up_and_hands_on_no_repeat_ngram_size(toy_folder, tmp_path):
    live = {"generation": {"presets": [{"name": "fresh", "noRepeatNgramSize": 1}]}}
    with toy_worker(toy_folder) as worker, LocalFront(worker.url, tmp_path, live=live, engine="transformers") as front:
        front.until_status(state="Ready")
        letter = worker.model.tokenizer.pieces.index(b"z")

        def text(**fields):
            reply = front.chat(temperature=0, max_tokens=4, logit_bias={letter: 100}, **fields)
            return reply.json()["choices"][0]["message"]["content"]

        assert text() == text(preset="fresh", no_repeat_ngram_size=0) == "zzzz"
        assert text(preset="fresh").count("z") == text(no_repeat_ngram_size=1).count("z") == 1
        assert front.chat(bad_words=["a"]).json()["error"]["param"] == "bad_words"


def test_the_front_serves_a_model_that_has_no_chat_template(tmp_path):
    with (
        toy_worker(write_folder(tmp_path / "model", template=None)) as worker,
        LocalFront(worker.url, tmp_path, engine="transformers") as front,
    ):
        front.until_status(state="Ready")
        assert "model.chatTemplate" in front.chat().json()["error"]["message"]
