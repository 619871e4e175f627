"""Saves tiny random models of current architectures. In vLLM's environment: zoo.py FOLDER TEXT_MODEL IMAGE_MODEL."""

import json
import shutil
import sys
from importlib import resources
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

SMALL = {
    "vocab_size": 49152,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 32768,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 2,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
GROUPED_EXPERTS = EXPERTS | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
WINDOWS = {"num_hidden_layers": 6, "sliding_window": 512, "layer_types": ["sliding_attention"] * 5 + ["full_attention"]}
DELTA_NET = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 128}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 64, "mamba_d_state": 64, "mamba_n_groups": 1}
BY_MODEL_TYPE = {
    "qwen3": {"max_position_embeddings": 2**20},  # more than its cache holds
    "mixtral": {"num_local_experts": 2},
    "qwen3_moe": EXPERTS | {"num_experts": 4},
    "glm4_moe": GROUPED_EXPERTS,
    "deepseek_v3": GROUPED_EXPERTS
    | {"q_lora_rank": 64, "kv_lora_rank": 512, "qk_rope_head_dim": 64}
    | {"topk_method": "noaux_tc", "scoring_func": "sigmoid"},
    "gemma3_text": WINDOWS | {"query_pre_attn_scalar": 64},
    "gemma4_text": WINDOWS | {"global_head_dim": 128, "hidden_size_per_layer_input": 0},
    "olmo3": WINDOWS,
    "llama4_text": {"num_local_experts": 2, "intermediate_size_mlp": 128, "attention_chunk_size": 1024},
    "qwen3_next": EXPERTS | DELTA_NET | {"num_experts": 4, "shared_expert_intermediate_size": 64},
    "granitemoehybrid": MAMBA
    | {
        "layer_types": ["mamba", "attention", "mamba", "mamba"],
        "num_local_experts": 0,
        "shared_intermediate_size": 128,
    },
    "lfm2": {"layer_types": ["conv", "conv", "full_attention", "conv"], "conv_dim": 128, "block_dim": 128},
}


def of_transformers(model_type, folder, tokenizer):
    config = transformers.AutoConfig.for_model(model_type, **SMALL | BY_MODEL_TYPE[model_type])
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder, max_shard_size="30MB")
    copy_tokenizer(tokenizer, folder)


def with_images(folder, original):
    config = transformers.AutoConfig.from_pretrained(original)
    config.text_config.num_hidden_layers, config.vision_config.num_hidden_layers = 2, 1
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    copy_tokenizer(original, folder)


def copy_tokenizer(source, folder):
    for path in source.iterdir():
        if path.name not in ("config.json", "generation_config.json", "model.safetensors"):
            shutil.copy(path, folder)


def of_mistral(folder):
    """params.json, consolidated weights and a tekken.json of version 13, and nothing for Transformers."""
    from mistral_common.tokens.tokenizers.base import SpecialTokens
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    tekken = json.loads((resources.files("mistral_common") / "data/tekken_240911.json").read_text())
    first = [token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    special = dict.fromkeys([*first, *(token.value for token in SpecialTokens)])
    tekken["special_tokens"] = [{"rank": n, "token_str": text, "is_control": True} for n, text in enumerate(special)]
    vocabulary, size, layers = 8192, 128, 4
    tekken["config"] |= {"version": "v13", "default_vocab_size": vocabulary, "num_vocab_tokens": vocabulary}
    tekken["vocab"] = tekken["vocab"][:vocabulary]
    del tekken["image"]
    (folder / "tekken.json").write_text(json.dumps(tekken))
    params = {"dim": size, "hidden_dim": size, "n_layers": layers, "n_heads": 2, "n_kv_heads": 1, "head_dim": 64}
    params |= {"vocab_size": vocabulary, "norm_eps": 1e-5, "rope_theta": 1e6, "max_position_embeddings": 32768}
    (folder / "params.json").write_text(json.dumps(params))
    layer = dict.fromkeys(["attention.wq", "attention.wo", *(f"feed_forward.w{n}" for n in "123")], (size, size))
    layer |= dict.fromkeys(["attention.wk", "attention.wv"], (64, size))
    layer |= dict.fromkeys(["attention_norm", "ffn_norm"], (size,))
    shapes = {f"layers.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    shapes |= {"tok_embeddings": (vocabulary, size), "output": (vocabulary, size), "norm": (size,)}
    tensors = {f"{name}.weight": torch.randn(shape) * 0.05 + (len(shape) == 1) for name, shape in shapes.items()}
    save_file({name: tensor.bfloat16() for name, tensor in tensors.items()}, folder / "consolidated.safetensors")


def main(folder, text_model, image_model):
    torch.manual_seed(0)
    for model_type in BY_MODEL_TYPE:
        of_transformers(model_type, folder / model_type, text_model)
    with_images(folder / "idefics3", image_model)
    (folder / "mistral").mkdir()
    of_mistral(folder / "mistral")
    of_mistral(folder / "mixtral")  # of another model, so that it shows if any of them is read


main(*map(Path, sys.argv[1:]))
