"""examples/embeddings.yaml and examples/rerank.yaml, held against sentence-transformers."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from testbed import engines, model, pinned
from tests.real.examples import serve_example

pytestmark = [pytest.mark.matrix, pytest.mark.usefixtures("no_other_engine")]

PROGRAMS = Path(__file__).parent / "programs"
EMBEDDER, RERANKER = model.EMBEDDER, "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = ["Bread needs yeast to rise.", "Sea water tastes of salt, because rivers wash minerals into it.", "海水很咸"]
QUERY = "Why is the sea salty?"
LONG = "Rivers wash salt into the sea. " * 200


def run(*command, given=""):
    env = engines.ENVIRONMENT["transformers"]
    done = subprocess.run(command, input=given, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def reference(weights, texts, *query):
    python, program = engines.python_for("transformers", "sentence-transformers"), "sentence_transformers_reference.py"
    return json.loads(run(python, PROGRAMS / program, weights, *query, given=json.dumps(texts)))


def changed(repo, folder, file, **settings):
    weights = shutil.copytree(model.folder(repo), folder / "weights")
    (weights / file).write_text(json.dumps(json.loads((weights / file).read_text()) | settings))
    return weights


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_vectors_are_sentence_transformers_and_llama_index_finds_by_them(engine, tmp_path):
    weights = model.folder(EMBEDDER)
    if engine == "sglang":  # It pools a BERT by its first token only.
        pooling = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
        weights = changed(EMBEDDER, tmp_path, "1_Pooling/config.json", **pooling)
    *expected, when_cut = reference(weights, [*TEXTS, LONG])
    with serve_example("embeddings.yaml", engine, tmp_path, weights) as served:
        reply = served.openai.embeddings.create(model="smol", input=TEXTS, encoding_format="float")
        assert [each.embedding for each in reply.data] == [pytest.approx(each, abs=1e-4) for each in expected]
        assert reply.usage.prompt_tokens > len(TEXTS)
        refused = served.http.post("/v1/embeddings", json={"input": [*TEXTS, LONG]}).json()["error"]
        assert (refused["code"], refused["param"]) == ("context_length_exceeded", "input[3]")
        if engine == "vllm":
            (cut,) = served.http.post("/v1/embeddings", json={"input": LONG, "truncation": "auto"}).json()["data"]
            assert cut["embedding"] == pytest.approx(when_cut, abs=1e-4)
        assert "task is embed" in served.http.post("/v1/completions", json={"prompt": "Hi"}).text
        run(pinned.python("llama-index"), PROGRAMS / "with_llama_index.py", f"{served.url}/v1")


@pytest.mark.parametrize(
    ("engine", "settings"),
    [("vllm", {}), ("sglang", {"sbert_ce_default_activation_function": None})],
    ids=["vllm", "sglang, where the model names no activation"],
)
def test_the_reranker_orders_passages_with_sentence_transformers_scores(engine, settings, tmp_path):
    weights = changed(RERANKER, tmp_path, "config.json", **settings)
    expected = reference(weights, TEXTS, QUERY)
    with serve_example("rerank.yaml", engine, tmp_path, weights) as served:
        reply = served.http.post("/v1/rerank", json={"query": QUERY, "documents": TEXTS})
        assert reply.status_code == 200, reply.text
        results = reply.json()["results"]
        refused = served.http.post("/v1/rerank", json={"query": QUERY, "documents": ["a", LONG]}).json()["error"]
    assert results[0]["document"]["text"] == TEXTS[1]
    scores = {each["index"]: each["relevance_score"] for each in results}
    assert scores == pytest.approx(dict(enumerate(expected)), rel=1e-3)
    assert refused["param"] == "documents[1]"
