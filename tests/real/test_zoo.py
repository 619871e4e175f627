"""`make zoo`: tiny random models of current architectures, each through `textgen serve` on the real vLLM."""

import json
import os
import re
import subprocess

import pytest

from testbed import cache, engines, model
from testbed.shell import run
from tests.support.manifests import manifest
from tests.support.serve import TEXTGEN, Serve
from tests.support.tiny_models import PROGRAMS

pytestmark = [pytest.mark.engine, pytest.mark.matrix, pytest.mark.timeout(900)]

ZOO = {
    "mistral": "Mistral's own layout",
    "mixtral": "experts, with Mistral's own files beside those of Transformers",
    "qwen3": "dense, with a context longer than the cache",
    "qwen3_moe": "experts",
    "gemma3_text": "sliding window",
    "lfm2": "hybrid: convolutions",
    "idefics3": "images",
    "deepseek_v3": "latent attention, experts",
    "granitemoehybrid": "hybrid: Mamba 2",
    "llama4_text": "chunked attention, experts",
    "gemma4_text": "sliding window, with other heads in the full layers",
    "qwen3_next": "hybrid: Gated DeltaNet, experts",
    "glm4_moe": "shared experts",
    "olmo3": "sliding window",
}


@pytest.fixture(scope="module")
def zoo():
    python, originals = (
        engines.python_for("vllm"),
        (model.folder(), model.folder("HuggingFaceTB/SmolVLM-256M-Instruct")),
    )

    def build(folder):
        run(python, PROGRAMS / "zoo.py", folder, *originals, env=os.environ | engines.ENVIRONMENT["vllm"])

    return cache.built("zoo", [PROGRAMS / "zoo.py", str(python)], build)


@pytest.mark.usefixtures("no_other_engine")
@pytest.mark.parametrize("name", ZOO)
def test_it_gives_a_constrained_answer_from_the_cache_that_was_foretold(zoo, name, tmp_path, capsys):
    variables = engines.ENVIRONMENT["vllm"] | {"OMP_NUM_THREADS": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    engine = {
        "dtype": "bfloat16" if name == "qwen3_next" else "float32",  # Its CPU kernel takes no other.
        "enforceEager": True,
        "env": [{"name": variable, "value": value} for variable, value in variables.items()],
    }
    service = manifest(model={"uri": (zoo / name).as_uri()}, engine=engine)

    with Serve(tmp_path, service, "--engine-python", engines.python_for("vllm")) as served:
        served.ready()
        question = {"messages": [{"role": "user", "content": "Pick one."}], "max_tokens": 24}
        free = served.http.post("/v1/chat/completions", json=question)
        bound = served.http.post("/v1/chat/completions", json=question | {"guided_choice": ["red", "green"]})
        (card, *_) = served.http.get("/v1/models").json()["data"]
    fit = json.loads(subprocess.check_output([TEXTGEN, "plan", served.file, "--json"]))["fit"]
    reported = int(re.search(r"KV cache size: ([\d,]+) tokens", served.said)[1].replace(",", ""))
    with capsys.disabled():
        print(f"\n| `{name}` | {ZOO[name]} | {fit['cacheTokens']:,} | {reported:,} |")

    assert (free.status_code, bound.status_code) == (200, 200), (free.text, bound.text)
    assert bound.json()["choices"][0]["message"]["content"] in ("red", "green")
    assert fit["cacheTokens"] == pytest.approx(reported, rel=0.1)
    assert fit["contextLength"] == pytest.approx(card["max_model_len"], rel=0.1)
