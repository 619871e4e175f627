"""MindFormers writes the tokens that `transformers.generate` does, whatever else is in the batch."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from testbed import cache, engines, model
from tests.real.cases import on
from tests.support import tiny_models
from textgen_runtime.protocol.weights import ModelRequest
from textgen_runtime.weights import fetch

CONVERTED = ["qwen2", "qwen2-yarn", "llama3-tied", "llama-linear-biased"]
QUESTIONS = ["Hi", "Tell me about the sea. " * 12, "海水是咸的吗?", "Count from one to ten."]


def batches(device, names, store):
    paths = []
    for name in names:
        request = ModelRequest(uri=tiny_models.folder(name).as_uri(), format="mindformers-ascend")
        paths += [fetch(request, store).folder, tiny_models.folder(name) / "expected.npz"]
    return dict(zip(names, tiny_models.answer_of("mindformers_batch.py", device, *paths), strict=True))


def assert_matches(name, found):
    expected = np.load(tiny_models.folder(name) / "expected.npz")
    assert found["tokens"] == [expected[f"tokens{number}"].tolist() for number in range(4)]
    assert found["error"] < 1e-3  # of logits that spread over several units, at every position


@pytest.fixture(scope="session")
def on_cpu(tmp_path_factory):
    return batches("cpu", CONVERTED, tmp_path_factory.mktemp("store"))


@pytest.mark.parametrize("name", CONVERTED)
def test_a_converted_model_in_graph_mode(on_cpu, name):
    assert_matches(name, on_cpu[name])


def test_nothing_is_compiled_after_warmup(on_cpu):
    assert [found["graphs"] for found in on_cpu.values()] == [[2, 2]] * len(CONVERTED)


def test_torch_is_not_imported_even_where_it_is_installed(on_cpu):
    assert [found["torch"] for found in on_cpu.values()] == [False] * len(CONVERTED)


@pytest.mark.parametrize("name", ["qwen2", "qwen3"], ids=["from a ckpt", "from safetensors"])
def test_the_ascend_path_with_numpy_for_its_kernels(name, tmp_path):
    assert_matches(name, batches("ascend", [name], tmp_path)[name])


def greedy_replies():
    """What Transformers answers to the questions. No code of ours has a part in it, so it is kept in the cache."""
    program = tiny_models.PROGRAMS / "greedy_replies.py"

    def write(folder):
        replies = tiny_models.answer_of(program.name, model.folder(), *QUESTIONS)
        (folder / "replies.json").write_text(json.dumps(replies))

    inputs = [program, str(engines.python_for("mindformers")), str(model.folder()), *QUESTIONS]
    return json.loads((cache.built("greedy-replies", inputs, write) / "replies.json").read_text())


@on("mindformers")
def test_the_real_model_alone_and_in_a_batch_that_others_join(served):
    replies = greedy_replies()
    expected = [reply["tokens"] for reply in replies]
    begun = [threading.Event() for _ in replies]
    arrivals = []

    def ask(number):
        assert number == 0 or begun[number - 1].wait(300)
        body = {"prompt": replies[number]["prompt"], "max_tokens": 16, "temperature": 0, "ignore_eos": True}
        body |= {"model": "smol", "stream": True, "return_token_ids": True}
        tokens = []
        with httpx.stream("POST", f"{served.engine_url}/v1/completions", json=body, timeout=300) as stream:
            for line in stream.raise_for_status().iter_lines():
                if line.startswith("data: {"):
                    tokens += json.loads(line.removeprefix("data: "))["choices"][0]["token_ids"]
                    arrivals.append(number)
                    begun[number].set()
        return tokens

    with ThreadPoolExecutor(len(replies)) as clients:
        assert list(clients.map(ask, range(len(replies)))) == expected
    assert arrivals != sorted(arrivals)  # so they did share steps
    assert [ask(number) for number in range(len(replies))] == expected
    assert all(2 in reply["prompt"] for reply in replies)  # the pad id, which also ends each turn
