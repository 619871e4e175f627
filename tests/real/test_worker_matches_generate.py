"""On Transformers, the worker writes the tokens that `generate` does, whatever else is in the batch."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from testbed import engines, model
from tests.real.cases import on

PROGRAM = Path(__file__).parent / "programs" / "transformers_batch.py"


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """Computed once in a run, though both of pytest-xdist's processes ask."""
    own = tmp_path_factory.getbasetemp()
    kept = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "transformers_batch.json"
    with FileLock(kept.with_suffix(".lock")):
        if not kept.exists():
            kept.write_text(compute(tmp_path_factory.mktemp("tiny")))
    return json.loads(kept.read_text())


def compute(scratch):
    command = [engines.python_for("transformers"), PROGRAM, scratch, model.folder()]
    done = subprocess.run(command, env=os.environ | engines.ENVIRONMENT["transformers"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-8000:]
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize("kind", ["real", "qwen2", "qwen3", "mistral", "gemma2", "gpt2", "deepseek_v3"])
def test_greedy_tokens_alone_and_in_a_batch_that_others_join(results, kind):
    found = results[kind]
    assert found["alone"] == found["together"] == found["generate"]
    assert len({token for tokens in found["generate"] for token in tokens}) > 5
    assert found["penalised"] == found["generate, penalised"] != found["generate"][1]


def test_conversations_become_the_same_tokens(results):
    assert results["real"]["our prompts"] == results["real"]["prompts"]


def test_what_it_cannot_serve_is_refused_with_the_remedy(results):
    assert "use engine.name vllm" in results["mamba"]["refused"]
    refusals = results["refusals"]
    assert "1024 tokens, not 2000: lower engine.maxModelLen" in refusals["context"]
    assert "256 tokens, not 1000" in refusals["longrope"]
    assert "the KV cache holds 496 tokens" in refusals["cache"]
    assert "finds no GPU" in refusals["gpu"]
    assert "the weights lack 12 tensors" in refusals["tensors"]


@on("transformers")
def test_concurrent_clients_get_those_texts_through_the_front(served, results):
    def ask(question):
        messages = [{"role": "user", "content": question}]
        reply = served.openai.chat.completions.create(model="smol", messages=messages, temperature=0, max_tokens=12)
        return reply.choices[0].message.content

    with ThreadPoolExecutor() as clients:
        texts = list(clients.map(ask, results["real"]["questions"]))
    assert texts == [text.rstrip("\ufffd") for text in results["real"]["texts"]]
