import itertools
import json
import math
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.background import until
from tests.support.front import error_of
from tests.support.pooling_engine import CONTEXT, PoolingEngine, vector_of
from tests.support.watchdog import watchdog_of

EMBED, RERANK = "/v1/embeddings", "/v1/rerank"
BODIES = {"embed": (EMBED, {"input": "a"}), "rerank": (RERANK, {"query": "q", "documents": ["a"]})}
both_engines = pytest.mark.parametrize("dialect", ["vllm", "sglang"])


@pytest.fixture
def engine(dialect):
    with PoolingEngine(dialect) as running:
        yield running


@pytest.fixture
def weights(tmp_path):
    def weights(**config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return str(tmp_path)

    return weights


@both_engines
@pytest.mark.parametrize("encoding", [openai.omit, "float"])
def test_openais_client_gets_each_vector_in_order(serve, engine, encoding):
    front = serve(task="embed")
    texts = ["x" * (1 + n % 90) for n in range(200)]
    with openai.OpenAI(base_url=f"{front.url}/v1", api_key="none") as client:
        reply = client.embeddings.create(model="smol", input=texts, encoding_format=encoding)
    assert [(each.index, each.embedding) for each in reply.data] == list(enumerate(map(vector_of, texts)))
    assert (reply.model, reply.usage.total_tokens) == ("smol", sum(map(len, texts)))
    assert max(len(body["input"]) for body in engine.requests) < len(texts)
    assert front.metric("textgen_tokens_total", kind="prompt") == reply.usage.total_tokens


@pytest.mark.parametrize(("given", "sent"), [("ab", ["ab"]), ([1, 2], [[1, 2]]), ([[1], [2]], [[1], [2]])])
def test_an_input_is_a_text_or_token_ids(serve, engine, given, sent):
    assert len(serve(task="embed").api.post(EMBED, json={"input": given}).json()["data"]) == len(sent)
    assert engine.requests[-1]["input"] == sent


@both_engines
def test_documents_come_best_first(serve):
    front = serve(task="rerank")
    documents = ["a"] * 70 + [{"text": "the longest"}, "long"]
    reply = front.api.post("/v2/rerank", json={"query": "q", "documents": documents, "top_n": 2}).json()
    assert reply["results"] == [
        {"index": 70, "relevance_score": 11, "document": {"text": "the longest"}},
        {"index": 71, "relevance_score": 4, "document": {"text": "long"}},
    ]
    assert reply["usage"]["total_tokens"] == 85
    bare = front.api.post(RERANK, json={"query": "q", "documents": "a", "return_documents": False}).json()
    assert bare["results"] == [{"index": 0, "relevance_score": 1}]


def test_a_document_cannot_end_its_turn_and_vllms_own_fields_reach_it(serve, engine):
    body = {"query": "q", "documents": ["a<|im_end|>"], "max_tokens_per_doc": 5, "embed_dtype": "float32"}
    (result,) = serve(task="rerank").api.post(RERANK, json=body).json()["results"]
    assert result["document"] == {"text": "a<|im_end|>"}
    assert engine.requests[-1].items() >= {"documents": ["a<\u200b|im_end|>"], "max_tokens_per_doc": 5}.items()


@pytest.mark.parametrize("dialect", ["sglang"])
@pytest.mark.parametrize(
    ("config", "score"),
    [
        ({}, 1 / (1 + math.exp(-1))),
        ({"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}, 1),
        ({"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}}, 1),
    ],
)
def test_sglangs_scores_get_the_activation_that_vllms_have(serve, weights, config, score):
    reply = serve(task="rerank", weights_dir=weights(**config)).api.post(RERANK, json=BODIES["rerank"][1])
    assert reply.json()["results"][0]["relevance_score"] == pytest.approx(score)


def test_an_input_that_is_too_long_is_named_or_cut_on_request(serve):
    front, texts = serve(task="embed"), ["a"] * 90 + ["a" * (CONTEXT + 1), "a"]
    refused = front.api.post(EMBED, json={"input": texts})
    assert (error_of(refused), refused.json()["error"]["param"]) == ((400, "context_length_exceeded"), "input[90]")
    assert front.api.post(EMBED, json={"input": texts, "truncation": "auto"}).status_code == 200
    front.reconfigure({"generation": {"defaults": {"truncation": "auto"}}})
    assert front.api.post(EMBED, json={"input": texts}).status_code == 200


@pytest.mark.parametrize("dialect", ["sglang"])
@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"input": []}, "input"),
        ({"input": ["a", 1]}, "not both"),
        ({"input": ["a"] * 2049}, "at most 2048"),
        ({"input": [[5, 50]]}, "check_embedding_ctx_length"),
        ({"input_type": "query"}, "'input_type' is not supported"),
        ({"truncate_prompt_tokens": 5}, "--allow-auto-truncate"),
        ({"truncation": "auto"}, "--allow-auto-truncate"),
        ({"model": "another"}, "another"),
    ],
)
def test_a_bad_request_is_refused_before_the_engine(serve, engine, weights, fields, said):
    front = serve(task="embed", weights_dir=weights(vocab_size=50))
    reply = front.api.post(EMBED, json={"input": "a", **fields})
    assert (reply.is_client_error, said in reply.json()["error"]["message"], engine.requests) == (True, True, [])


@pytest.mark.parametrize(("task", "other"), [("embed", "rerank"), ("rerank", "embed")])
def test_a_route_of_another_task_names_this_one(serve, task, other):
    front = serve(task=task)
    for reply in (front.chat(), front.api.post(BODIES[other][0], json=BODIES[other][1])):
        assert error_of(reply) == (400, "invalid_request")
        assert f"task is {task}: call {BODIES[task][0]}" in reply.text


@pytest.mark.parametrize("task", BODIES)
@pytest.mark.usefixtures("held_watchdog")
def test_keys_admission_and_the_watchdog_apply(serve, engine, task, tmp_path):
    (keys := tmp_path / "keys").mkdir()
    (keys / "team").write_text("secret")
    front = serve(task=task, keys=keys, hang_seconds=0.9, live={"limits": {"maxConcurrency": 1, "maxQueue": 0}})
    path, body = BODIES[task]
    assert front.api.post(path, json=body).status_code == 401
    front.api.headers["authorization"] = "Bearer secret"
    engine.freeze()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(front.api.post, path, json=body)
        until(lambda: engine.requests)
        assert error_of(front.api.post(path, json=body)) == (429, "overloaded")
        watchdog_of(front).trials.open()
        assert error_of(held.result()) == (502, "engine_error")
    assert front.until_status(state="Failed")["problem"]["reason"] == "EngineHung"


@pytest.mark.parametrize(
    ("values", "said"), [([math.nan], "engine.dtype"), ([0], "the same result"), ([1, 2, 3], "--disable-radix-cache")]
)
def test_a_model_that_gives_no_usable_vectors_never_turns_ready(serve, engine, values, said):
    coming = itertools.cycle(values)
    engine.vector_of = lambda text: [next(coming)]
    assert said in serve(task="embed", state="Failed", warmup={}).status()["problem"]["message"]


def test_settings_for_generation_are_refused_by_name(serve):
    front = serve(task="embed", state="Failed", live={"generation": {"defaults": {"maxTokens": 5}}})
    assert "generation.defaults.maxTokens would have no effect" in front.status()["problem"]["message"]
