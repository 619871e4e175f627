"""What each layer of a model caches, from its config.json. Each family says it in words of its own."""

from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto

from textgen_runtime.models.profile import Dimensions
from textgen_runtime.models.settings_file import SettingsFile

_MOST_LAYERS = 4096
_NAMES = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "hidden_size": ("hidden_size", "n_embd", "d_model", "dim"),
    "attention_heads": ("num_attention_heads", "n_head", "n_heads"),
    "kv_heads": ("num_key_value_heads", "multi_query_group_num", "num_kv_heads", "n_head_kv", "n_kv_heads"),
    "head_size": ("head_dim", "attention_head_dim", "kv_channels"),
    "kv_lora_rank": ("kv_lora_rank",),
    "rope_head_size": ("qk_rope_head_dim",),
    "sliding_window": ("sliding_window", "attention_chunk_size"),
    "vocab_size": ("vocab_size", "padded_vocab_size"),
}
_Numbers = dict[str, int | None]


class _Layer(Enum):
    FULL = auto()
    WINDOW = auto()
    RECURRENT = auto()
    FULL_AND_RECURRENT = auto()
    UNCACHED = auto()


_LAYER_NAMES = {
    **dict.fromkeys(("sliding_attention", "chunked_attention"), _Layer.WINDOW),
    **dict.fromkeys(("linear_attention", "mamba", "conv", "recurrent", "M"), _Layer.RECURRENT),
    **dict.fromkeys(("moe", "mlp", "E", "-"), _Layer.UNCACHED),
    "hybrid": _Layer.FULL_AND_RECURRENT,
}
# Where config.json leaves the pattern to the architecture's code.
_FULL_LAYER_EVERY = {"gemma2": 2, "gemma3": 6, "gemma3_text": 6, "cohere2": 4, "llama4_text": 4}
_EVERY_LAYER = {
    **dict.fromkeys(("mamba", "mamba2", "falcon_mamba"), _Layer.RECURRENT),
    "falcon_h1": _Layer.FULL_AND_RECURRENT,
}
# DeepSeek keeps these in fp8, with their scales.
_INDEX_SCALE_BYTES, _COMPRESSED_KEY_BYTES, _INDEXED_RATIO = 4, 584, 4


def dimensions_of(config: SettingsFile) -> Dimensions:
    """`config` is the language model's."""
    found = _attention(config)
    layers = _layers(config, min(found["layers"] or 0, _MOST_LAYERS), has_window=bool(found["sliding_window"]))
    found["layers"] = found["layers"] or len(layers) or None
    # The last layers of a small Gemma read the cache of earlier ones.
    count = Counter(layers[: max(0, len(layers) - (config.number("num_kv_shared_layers") or 0))])
    window, both = count[_Layer.WINDOW], count[_Layer.FULL_AND_RECURRENT]
    full, recurrent = count[_Layer.FULL] + both, count[_Layer.RECURRENT] + both
    if full + window + recurrent != len(layers) or both:
        found["full_layers"] = full
    if window:
        found |= {"window_layers": window, **_heads_by_kind(config, found)}
    else:
        found["sliding_window"] = None
    found["packed_bytes"] = _packed_bytes(config, full, len(layers)) or None
    found |= _mixture(config, found)
    if not recurrent:
        return Dimensions.model_validate(found)
    convolution, state = _recurrent_state(config, found["hidden_size"] or 0)
    found |= {"recurrent_layers": recurrent, "convolution_values": convolution, "state_values": state}
    is_float32 = config.word("mamba_ssm_cache_dtype", "mamba_ssm_dtype") == "float32"
    return Dimensions.model_validate(found | {"state_is_float32": is_float32 or "linear_attn_config" in config.values})


def _attention(config: SettingsFile) -> _Numbers:
    found = {field: config.number(*names) for field, names in _NAMES.items()}
    hidden, heads = found["hidden_size"], found["attention_heads"]
    if config.values.get("multi_query") is True and not config.values.get("new_decoder_architecture"):
        found["kv_heads"] = 1
    if heads and (group := next(filter(None, (each.number("n_heads_in_group") for each in _blocks(config))), None)):
        found["kv_heads"] = heads // group
    found["kv_heads"] = found["kv_heads"] or heads
    if hidden and heads:
        found["head_size"] = found["head_size"] or hidden // heads
    if not found["kv_lora_rank"] and config.number("v_head_dim") != found["head_size"]:
        found["value_size"] = config.number("v_head_dim")
    if config.values.get("use_sliding_window") is False:  # Qwen2 states a window that it does not use.
        found["sliding_window"] = None
    return found


def _mixture(config: SettingsFile, found: _Numbers) -> _Numbers:
    """Returns the number of experts, and an estimate of the weights beside them.

    Those are counted directly. Subtracting the experts from the total would turn a small error into a large one.
    """
    names = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
    experts = config.number(*names) or config.section("moe").number("num_experts") or 0
    if experts < 2:
        return {}
    hidden, layers = found["hidden_size"] or 0, found["layers"] or 0
    dense = config.number("first_k_dense_replace") or layers - layers // (
        config.number("interleave_moe_layer_step") or 1
    )
    dense_size = config.number("intermediate_size_mlp", "dense_intermediate_size", "intermediate_size") or 0
    shared_size = config.number("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size") or (
        (config.number("n_shared_experts", "num_shared_experts") or 0) * (config.number("moe_intermediate_size") or 0)
    )
    attention = 4 * hidden * layers  # Four square matrices, which grouped and latent attention also come close to.
    feed_forward = 3 * (dense * dense_size + max(0, layers - dense) * shared_size)
    return {"experts": experts, "unrouted_weights": hidden * (attention + feed_forward) or None}


def _blocks(config: SettingsFile) -> list[SettingsFile]:
    """A model that was pruned layer by layer describes each one's attention."""
    return [SettingsFile(block).section("attention") for block in config.items("block_configs")]


def _layers(config: SettingsFile, count: int, *, has_window: bool) -> list[_Layer]:
    window = _Layer.WINDOW if has_window else _Layer.FULL
    model_type = config.word("model_type") or ""

    def full_where(chosen: Iterable[object], otherwise: _Layer) -> list[_Layer]:
        return [_Layer.FULL if is_full else otherwise for is_full in chosen]

    def full_every(period: int, otherwise: _Layer) -> list[_Layer]:
        return full_where((index % period == period - 1 for index in range(count)), otherwise)

    if config.items("compress_ratios"):  # Beyond the window, these layers keep only compressed keys.
        return [window] * count
    if model_type in _EVERY_LAYER:
        return [_EVERY_LAYER[model_type]] * count
    if names := config.items("layer_types", "layers_block_type") or config.word("hybrid_override_pattern"):
        named = [_LAYER_NAMES.get(str(name), _Layer.FULL) for name in names[: count or _MOST_LAYERS]]
        return [window if layer is _Layer.WINDOW else layer for layer in named] + [_Layer.FULL] * (count - len(named))
    if blocks := _blocks(config):
        return full_where((block.number("n_heads_in_group") for block in blocks), _Layer.UNCACHED)
    if pattern := config.items("hybrid_layer_pattern"):
        return full_where((not slides for slides in pattern), window)
    if pattern := config.items("attn_type_list"):
        return full_where(pattern, _Layer.RECURRENT)
    if listed := config.section("linear_attn_config").items("full_attn_layers") or config.items("full_attn_idxs"):
        return full_where((index < len(listed) for index in range(count)), _Layer.RECURRENT)
    if period := config.number("full_attention_interval", "attn_layer_period", "layer_group_size"):
        return full_every(period, _Layer.RECURRENT)
    if period := config.number("sliding_window_pattern") or _FULL_LAYER_EVERY.get(model_type):
        return full_every(period, window)
    return [window] * count


def _heads_by_kind(config: SettingsFile, found: _Numbers) -> _Numbers:
    """Gemma 4 gives its full layers other heads than the usual ones, and MiMo its window layers."""
    if config.items("compress_ratios"):
        return {"window_head_values": found["head_size"]}  # One vector is both key and value.
    per_layer = config.section("per_layer_config").values  # as Transformers saves it
    full = SettingsFile(next(iter(per_layer.values()), None))
    if size := config.number("global_head_dim") or full.number("head_dim"):
        heads = config.number("num_global_key_value_heads") or full.number("num_key_value_heads")
        return {
            "kv_heads": heads or found["kv_heads"],
            "head_size": size,
            "window_kv_heads": found["kv_heads"],
            "window_head_values": 2 * (found["head_size"] or size),
        }
    key = config.number("swa_head_dim")
    return {
        "window_kv_heads": config.number("swa_num_key_value_heads"),
        "window_head_values": key and key + (config.number("swa_v_head_dim") or key),
    }


def _packed_bytes(config: SettingsFile, full_layers: int, layers: int) -> int:
    index = (size := config.number("index_head_dim") or 0) and size + _INDEX_SCALE_BYTES
    if ratios := [ratio for ratio in config.items("compress_ratios")[:layers] if type(ratio) is int and ratio > 1]:
        return round(sum((_COMPRESSED_KEY_BYTES + index * (ratio == _INDEXED_RATIO)) / ratio for ratio in ratios))
    return full_layers * (index or 2 * (config.section("sparse_attention_config").number("sparse_index_dim") or 0))


def _recurrent_state(config: SettingsFile, hidden: int) -> tuple[int, int]:
    """Returns the values that one layer keeps for a request: its convolution's last inputs, and its state."""

    def number(*names: str) -> int:
        return config.number(*names) or 0

    linear = config.section("linear_attn_config")
    kernel = config.number("linear_conv_kernel_dim", "conv_kernel", "mamba_d_conv", "conv_L_cache") or 4
    if value_heads := number("linear_num_value_heads"):  # Gated DeltaNet
        key, values = number("linear_key_head_dim"), value_heads * number("linear_value_head_dim")
        return (2 * key * number("linear_num_key_heads") + values) * (kernel - 1), key * values
    if heads := linear.number("num_heads"):  # Kimi's delta attention
        size = linear.number("head_dim") or 0
        return 3 * heads * size * (kernel - 1), heads * size * size
    if state := number("ssm_state_size", "mamba_d_state", "state_size"):  # Mamba; only its second version has groups
        inner = number("mamba_num_heads", "mamba_n_heads") * number("mamba_head_dim", "mamba_d_head")
        inner = inner or hidden * (number("mamba_expand", "expand") or 2)
        return (inner + 2 * state * number("mamba_n_groups", "n_groups")) * (kernel - 1), inner * state
    if "conv_L_cache" in config.values:
        return hidden * (kernel - 1), 0
    return 0, hidden * number("head_dim")  # plain linear attention
