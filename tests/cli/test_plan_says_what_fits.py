import json
import os

import pytest

from tests.support.inspections import QWEN_7B, QWEN_7B_BYTES


@pytest.fixture
def qwen(weights):
    (weights / "config.json").write_text(json.dumps(QWEN_7B))
    os.truncate(weights / "model.safetensors", QWEN_7B_BYTES)  # sparse
    return {"uri": weights.as_uri()}


def test_a_misfit_exits_with_1_and_gives_remedies_and_images(textgen, qwen):
    done = textgen("plan", model=qwen, accelerator={"type": "nvidia", "memory": "12Gi"})

    assert (done.returncode, done.stderr) == (1, "")
    assert "Does not fit: weights need 14.2Gi and one device has 12.0Gi." in done.stdout
    assert "  - set accelerator.count: 2\n" in done.stdout
    assert "Images to mirror:\n  vllm/vllm-openai:" in done.stdout


def test_json_is_all_that_stdout_holds(textgen, qwen):
    done = textgen(
        "plan",
        "--json",
        model=qwen | {"caBundleRef": {"name": "ca"}},
        accelerator={"type": "nvidia", "memory": "24Gi"},
        engine={"image": "registry.example/vllm:v0.29.0"},
    )

    plan = json.loads(done.stdout)
    assert (done.returncode, plan["fit"]["verdict"], plan["fit"]["weightBytes"]) == (0, "Fits", QWEN_7B_BYTES)
    assert (plan["images"][0], len(plan["images"])) == ("registry.example/vllm:v0.29.0", 2)
    assert "TEXTGEN_CA_BUNDLE" in done.stderr


@pytest.mark.parametrize("command", ["plan", "fetch"])
def test_a_claim_cannot_be_read_from_here(textgen, command):
    done = textgen(command, model={"uri": "pvc://models/qwen"})

    assert (done.returncode, done.stdout) == (1, "")
    assert "only pods can read the claim models" in done.stderr
