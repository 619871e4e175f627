"""Weights that the engine reads are taken as they are, and those that no conversion can help are refused."""

import pytest

from tests.support.small_llama import CONVERTED, TENSORS, as_bin, read
from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights import WeightsError, fetch, inspect


def test_a_ready_ckpt_is_taken_in_place_of_other_weights(llama, store, contents, checkpoint):
    inspection, folder = fetch(llama({"llama.ckpt": checkpoint}), store)
    assert inspection.converted_bytes == 0
    assert contents(folder)["llama.ckpt"] == checkpoint
    assert "model.safetensors" not in contents(folder)


@pytest.mark.parametrize(
    ("format", "config"), [("safetensors", {}), ("mindformers-ascend", {"architectures": ["Qwen3ForCausalLM"]})]
)
def test_safetensors_that_the_engine_reads_are_used_in_place(llama, store, format, config):
    request = llama({}, config, format=format, local=True)
    assert fetch(request, store).folder.as_uri() == request.uri


def test_another_frameworks_ckpt_is_passed_over(llama, store):
    assert read(fetch(llama({"last.ckpt": as_bin(TENSORS)}), store).folder / "model.ckpt") == CONVERTED


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"architectures": ["GPT2LMHeadModel"]}, "cannot run GPT2LMHeadModel, only LlamaForCausalLM, Qwen2ForCausalLM"),
        ({"architectures": None, "model_type": "gemma"}, "cannot run gemma"),
        ({"architectures": ["Qwen3ForCausalLM"]}, "runs Qwen3ForCausalLM only on Ascend"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantized (awq)"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope scaling of type 'dynamic'"),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 8}}, "low_freq_factor = None"),
        ({"head_dim": 16}, "head_dim = 16, and MindFormers runs only 4"),
        ({"use_sliding_window": True}, "use_sliding_window = True"),
        ({"hidden_act": "gelu"}, "hidden_act = 'gelu'"),
        ({"num_hidden_layers": "many"}, "num_hidden_layers = 'many'"),
    ],
)
def test_a_model_that_mindformers_cannot_run_is_refused_before_its_download(llama, hub, config, said):
    with pytest.raises(WeightsError) as refusal:
        inspect(llama({"model.safetensors": bytes(2048)}, config))
    assert refusal.value.reason is Reason.UNUSABLE_MODEL
    assert said in str(refusal.value)
    assert not any("model.safetensors" in line for line in hub.requests)


@pytest.mark.parametrize(
    ("format", "files", "said"),
    [
        ("huggingface", {"a.ckpt": b"\n"}, "only mindformers reads a .ckpt"),
        ("mindformers", {"a.ckpt": b"PK"}, "only MindSpore's"),
        ("mindformers", {"a.ckpt": b"\n", "b.ckpt": b"\n"}, "both a.ckpt and b.ckpt"),
        ("mindformers", {"rank_0/a.ckpt": b"\n"}, "split by rank"),
        ("mindformers", {"a.ckpt": b"version https://git-lfs"}, "git lfs pull"),
        ("mindformers", {"a.ckpt": b"\n", "tokenizer.json": None}, "no tokenizer"),
        ("mindformers", {"a.gguf": b"GGUF"}, "GGUF"),
        ("safetensors", {"consolidated.safetensors": b"x"}, "Mistral's own layout"),
    ],
)
def test_weights_that_the_engine_cannot_use_are_named(llama, format, files, said):
    with pytest.raises(WeightsError, match=said):
        inspect(llama({"model.safetensors": None} | files, format=format, local=True))
