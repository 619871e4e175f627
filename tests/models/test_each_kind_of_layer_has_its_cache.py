"""The numbers are those of the real models' config.json."""

import pytest

from tests.support.inspections import QWEN_7B, inspected
from tests.support.manifests import resource
from textgen_runtime.config.fit.check import Verdict, check_fit
from textgen_runtime.config.resolve import resolve
from textgen_runtime.models.config import ModelConfig
from textgen_runtime.models.profile import Quantization

GIB = 2**30
H100 = {"type": "nvidia", "memory": "80Gi"}


def shape(layers, kv_heads, head, context=262144, **more):
    sizes = {"num_hidden_layers": layers, "num_attention_heads": 64, "num_key_value_heads": kv_heads, "head_dim": head}
    return sizes | {"max_position_embeddings": context} | more


MAMBA = {"mamba_num_heads": 64, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8}
DELTA_NET = {"linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
DELTA_NET |= {"full_attention_interval": 4, "mamba_ssm_dtype": "float32"}
GEMMA = {"layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 10, "sliding_window": 1024}
MIMO = {"hybrid_layer_pattern": [0] * 9 + [1] * 39, "sliding_window": 128, "v_head_dim": 128}
LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64}
PRUNED = [{"attention": {"n_heads_in_group": 8}}] * 49 + [{"attention": {"no_op": True}}] * 31
QWEN_27B = shape(64, 4, 256, linear_num_value_heads=48, **DELTA_NET)


def planned(config, weight_bytes=GIB, accelerator=H100, **engine):
    inspection = inspected(weight_bytes, **config)
    resolved = resolve(resource(accelerator=accelerator, engine=engine), inspection)
    return check_fit(resolved, inspection), resolved.engine.command(python="", weights="", port=1).argv


@pytest.mark.parametrize(
    ("config", "gibibytes"),
    [
        pytest.param(
            shape(52, 2, 128, hybrid_override_pattern="ME" * 23 + "*" * 6, **MAMBA), 1.55, id="Nemotron-3-Nano"
        ),
        pytest.param(
            shape(60, 16, 256, global_head_dim=512, num_global_key_value_heads=4, **GEMMA), 27, id="Gemma-4-31B"
        ),
        pytest.param(
            shape(60, 16, 256, per_layer_config={"5": {"head_dim": 512, "num_key_value_heads": 4}}, **GEMMA),
            27,
            id="Gemma-4-31B, saved again",
        ),
        pytest.param(shape(48, 2, 256, linear_num_value_heads=32, **DELTA_NET), 6.1, id="Qwen3-Next"),
        pytest.param(
            {"text_config": shape(48, 8, 128, 10 * 2**20, model_type="llama4_text", attention_chunk_size=8192)},
            482,
            id="Llama 4 Scout",
        ),
        pytest.param(shape(48, 4, 192, swa_num_key_value_heads=8, **MIMO), 7.3, id="MiMo-V2-Flash"),
        pytest.param(shape(61, 128, 56, 163840, index_head_dim=128, **LATENT), 11.9, id="DeepSeek-V3.2"),
        pytest.param(
            shape(
                43,
                1,
                512,
                2**20,
                sliding_window=128,
                index_head_dim=128,
                compress_ratios=[0, 0] + [4, 128] * 20 + [4, 0],
            ),
            4.1,
            id="DeepSeek-V4-Flash",
        ),
        pytest.param(shape(80, None, 128, 131072, block_configs=PRUNED), 24.5, id="Nemotron-Super-49B"),
    ],
)
def test_the_cache_of_one_full_request(config, gibibytes):
    assert planned(config)[0].budget.use.request_bytes / GIB == pytest.approx(gibibytes, rel=0.03)


def test_a_hybrid_runs_no_more_requests_than_its_cache_has_states_for():
    fit, argv = planned(QWEN_27B, 52 * GIB)
    sequences = int(next(each for each in argv if each.startswith("--max-num-seqs=")).partition("=")[2])

    assert fit.verdict is Verdict.FITS
    assert 128 < sequences < fit.budget.cache_room / (16 * 48 * 128 * 128 * 4)
    assert "--max-num-seqs=64" in planned(QWEN_27B, 52 * GIB, {"type": "nvidia"})[1]
    assert "--max-num-seqs=64" in planned(QWEN_27B, 72 * GIB, extraArgs=["--quantization=fp8"])[1]
    assert not [each for each in planned({})[1] if each.startswith("--max-num-seqs")]


def test_with_no_length_chosen_the_engine_gets_the_longest_that_fits():
    long = {"max_position_embeddings": 2**22}
    (fit, vllm), (by_sglang, sglang) = planned(long), planned(long, name="sglang")

    assert (fit.verdict, "--max-model-len=auto" in vllm) == (Verdict.FITS, True)
    assert f"cut from 4,194,304 to about {fit.budget.longest_context:,} tokens" in fit.message
    assert f"--context-length={by_sglang.budget.longest_context}" in sglang
    assert "--context-length" not in str(planned(long | {"sliding_window": 128}, name="sglang")[1])
    assert "--max-model-len=512" in planned(long, maxModelLen=512)[1]


def test_the_transformers_worker_leaves_part_of_the_room_to_its_steps():
    """Qwen2.5-7B takes 56 KiB a token, so its 32,768 need 1.75Gi: more than 70% of what 14.2Gi leave of 0.9 of 18Gi."""

    def on(memory):
        device = {"type": "nvidia", "memory": memory}
        return planned({}, int(14.2 * GIB), device, name="transformers", maxModelLen=32768)[0]

    assert on("80Gi").budget.cache_tokens == pytest.approx(0.7 * (72 - 14.2) * GIB / (56 * 1024), abs=1)
    assert (on("18Gi").reason, on("19Gi").reason) == ("CacheTooSmall", "Fits")
    assert on("18Gi").finding.endswith("the engine will probably refuse to start")
    assert on("18Gi").budget.memory_needed == 19 * GIB


@pytest.mark.parametrize(("algorithm", "bits"), [("NVFP4", 4), ("FP8", 8), ("MIXED_PRECISION", None)])
def test_modelopt_is_known_by_either_file(algorithm, bits):
    stated = {"quant_algo": algorithm}
    both = ModelConfig(QWEN_7B, {"quantization": stated}), ModelConfig({"quantization_config": stated})

    assert {config.quantization for config in both} == {Quantization(method="modelopt", bits=bits)}


FP8_CACHE = {"quant_method": "modelopt", "kv_cache_scheme": {"type": "float", "num_bits": 8}}


@pytest.mark.parametrize(
    ("quantization", "engine", "width"),
    [
        (FP8_CACHE, {}, 1),
        (FP8_CACHE, {"name": "sglang", "extraArgs": ["--kv-cache-dtype", "auto"]}, 1),
        ({"quant_algo": "FP8", "kv_cache_scheme": "FP8"}, {}, 1),
        (FP8_CACHE, {"extraArgs": ["--kv-cache-dtype=bfloat16"]}, 2),
        (FP8_CACHE, {"name": "transformers"}, 2),
        (FP8_CACHE | {"kv_cache_scheme": None}, {}, 2),
        (FP8_CACHE | {"kv_cache_scheme": {"type": "int", "num_bits": 8}}, {}, 2),
    ],
)
def test_a_checkpoint_may_ask_for_a_cache_in_fp8(quantization, engine, width):
    fit, _ = planned(shape(10, 8, 128, quantization_config=quantization), **engine)

    assert fit.budget.use.cache.token_bytes == 2 * 10 * 8 * 128 * width


def test_modelopts_own_file_asks_for_it_too():
    beside = {"quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}}

    assert ModelConfig(QWEN_7B, beside).quantization == Quantization(method="modelopt", bits=4, cache_bits=8)


def test_mistrals_params_give_the_same_numbers():
    params = {
        "dim": 4096,
        "n_layers": 36,
        "n_heads": 32,
        "n_kv_heads": 8,
        "sliding_window": [None, 32768, 32768, 32768],
    }
    found = ModelConfig.of_mistral(params | {"vision_encoder": {"hidden_size": 1024}})

    assert (found.dimensions.head_size, found.dimensions.window_layers, found.takes_images) == (128, 27, True)
