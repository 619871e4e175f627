import json
import os

import pytest

from testbed.hub import Hub
from tests.support import templates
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


def test_a_service_that_sleeps_is_told_what_each_wake_costs(textgen, qwen):
    sleeping = {"model": qwen, "autoscaling": {"zeroAfterSeconds": 900}, "accelerator": {"type": "nvidia"}}

    assert "Warning: each wake downloads the model's 14.2Gi again: storage.type" in textgen("plan", **sleeping).stdout
    assert json.loads(textgen("plan", "--json", storage={"type": "Volume"}, **sleeping).stdout)["wakeCost"] is None


@pytest.mark.parametrize(
    ("architecture", "engine", "has_cache"),
    [("BertModel", "vllm", False), ("BertModel", "sglang", True), ("Qwen2Model", "vllm", True)],
)
def test_an_encoder_has_a_cache_only_where_its_engine_keeps_one(
    textgen, weights, qwen, architecture, engine, has_cache
):
    (weights / "config.json").write_text(json.dumps(QWEN_7B | {"architectures": [architecture]}))

    said = textgen("plan", model=qwen, engine={"name": engine}, accelerator={"type": "nvidia", "memory": "80Gi"}).stdout

    assert "Fits: weights need 14.2Gi of 80.0Gi" in said
    assert ("KV cache" in said) is has_cache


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


def test_the_profile_is_shown(textgen, qwen, weights):
    (weights / "chat_template.jinja").write_text(templates.template(templates.HERMES, templates.THINKS_UNLESS_TOLD))

    engine, said = (
        json.loads(textgen("plan", "--json", model=qwen).stdout)["engine"],
        textgen("plan", model=qwen).stdout,
    )

    assert (engine["toolParser"], engine["reasoningParser"]) == ("hermes", "qwen3")
    assert "--tool-call-parser=hermes" in engine["args"]
    assert "Tool calls  the parser hermes\nReasoning   the parser qwen3\nContext     32,768 tokens" in said


def test_what_cannot_be_served_is_not_downloaded(textgen, weights, tmp_path):
    (weights / "config.json").write_text(json.dumps({"architectures": ["WhisperForConditionalGeneration"]}))
    (weights / "model.safetensors").write_bytes(bytes(4096))
    with Hub(host="127.0.0.1") as hub:
        hub.add("org/name", weights)
        model = {"uri": "hf://org/name", "endpoint": hub.endpoint}

        done = textgen("fetch", "--cache-dir", tmp_path / "store", model=model)

    assert (done.returncode, "transcribes speech" in done.stderr) == (1, True)
    assert not [request for request in hub.requests if "safetensors" in request]
