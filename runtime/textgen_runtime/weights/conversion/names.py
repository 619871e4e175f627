"""Transformers' names for a Llama's tensors, as MindFormers spells them. The values need no rearranging."""

import re
from collections.abc import Mapping

from textgen_runtime.engines.mindformers_models import EMBEDDINGS, HEAD, Llama
from textgen_runtime.tensor_files.tensor import Tensor

_RENAMED = (
    (r"^model\.embed_tokens\.weight$", EMBEDDINGS),
    (r"^model\.norm\.", "model.norm_out."),
    (r"\.self_attn\.([qkvo])_proj\.", r".attention.w\1."),
    (r"\.mlp\.gate_proj\.", ".feed_forward.w1."),
    (r"\.mlp\.down_proj\.", ".feed_forward.w2."),
    (r"\.mlp\.up_proj\.", ".feed_forward.w3."),
    (r"\.input_layernorm\.", ".attention_norm."),
    (r"\.post_attention_layernorm\.", ".ffn_norm."),
)
_DERIVED = ".rotary_emb.inv_freq"  # Older models saved this table, which follows from the config.


def for_mindformers(tensors: Mapping[str, Tensor], llama: Llama) -> dict[str, Tensor]:
    renamed = {_rename(name): tensor for name, tensor in tensors.items() if not name.endswith(_DERIVED)}
    if llama.tied and (head := renamed.pop(HEAD, None)):  # One matrix, saved under either name or both.
        renamed.setdefault(EMBEDDINGS, head)
    return renamed


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMED:
        name = re.sub(pattern, replacement, name)
    return name
