"""Real models' numbers, as inspection reads them from their config.json."""

from textgen_runtime.models.config import ModelConfig
from textgen_runtime.models.profile import Profile
from textgen_runtime.protocol.weights import Inspection

QWEN_7B_BYTES = 15_231_271_888
QWEN_7B = {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "torch_dtype": "bfloat16",
    "max_position_embeddings": 32768,
    "num_hidden_layers": 28,
    "hidden_size": 3584,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152064,
}


def inspected(weight_bytes=QWEN_7B_BYTES, profile=None, **changes):
    """Qwen2.5-7B-Instruct, with these changes to its config.json."""
    config = ModelConfig(QWEN_7B | changes)
    facts = ("architecture", "model_type", "dtype", "context_length", "dimensions", "quantization")
    sizes = {"total_bytes": weight_bytes, "weight_bytes": weight_bytes}
    return Inspection(
        revision="0" * 40, profile=profile or Profile(), **sizes, **{fact: getattr(config, fact) for fact in facts}
    )


DEEPSEEK_V3_BYTES = 688_586_727_753
DEEPSEEK_V3 = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "torch_dtype": "bfloat16",
    "quantization_config": {"quant_method": "fp8"},
    "max_position_embeddings": 163840,
    "num_hidden_layers": 61,
    "hidden_size": 7168,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "vocab_size": 129280,
    "first_k_dense_replace": 3,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
}
