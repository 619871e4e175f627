"""The facts in a model's config.json, under the names that the model families give them.

The file is anybody's JSON. A value of the wrong kind counts as unknown, since the engine is the judge of the file and
these facts only feed estimates and defaults.
"""

from collections.abc import Mapping

from textgen_runtime.models.profile import Dimensions, Quantization

_NAMES = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "hidden_size": ("hidden_size", "n_embd", "d_model"),
    "attention_heads": ("num_attention_heads", "n_head", "n_heads"),
    "kv_heads": ("num_key_value_heads", "multi_query_group_num", "num_kv_heads", "n_head_kv"),
    "head_size": ("head_dim", "kv_channels"),
    "kv_lora_rank": ("kv_lora_rank",),
    "rope_head_size": ("qk_rope_head_dim",),
    "sliding_window": ("sliding_window",),
    "vocab_size": ("vocab_size", "padded_vocab_size"),
}
_CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_sequence_length")
_FULL_LAYER_EVERY = {"gemma2": 2, "gemma3": 6, "gemma3_text": 6, "cohere2": 4}  # where config.json leaves it unsaid
_RECURRENT = ("linear_attention", "mamba", "conv")
_VISION = ("vision_config", "vision_encoder", "visual", "vit_config", "img_processor", "mm_vision_tower")
_BITS = ("bits", "w_bit", "nbits")
_BITS_BY_METHOD = {"fp8": 8, "fbgemm_fp8": 8, "mxfp4": 4}
_BITS_BY_FLAG = {"load_in_4bit": 4, "load_in_8bit": 8}


class ModelConfig:
    def __init__(self, document: Mapping[str, object]) -> None:
        self._top = document
        # A multimodal model keeps its language model's numbers one level down.
        self._text = {**document, **_section(document, "llm_config"), **_section(document, "text_config")}

    @property
    def architecture(self) -> str | None:
        names = self._top.get("architectures")
        return _word(names[0]) if isinstance(names, list) and names else None

    @property
    def model_type(self) -> str | None:
        return _word(self._top.get("model_type"))

    @property
    def labels(self) -> int:
        """How many scores a classifier gives. Transformers leaves out its default of two."""
        return len(_section(self._top, "id2label")) or _number(self._top, ("num_labels",)) or 2

    @property
    def takes_images(self) -> bool:
        sections = (self._top, _section(self._top, "thinker_config"))
        return any(section.get(name) for section in sections for name in _VISION)

    @property
    def dtype(self) -> str | None:
        return _word(self._text.get("dtype")) or _word(self._text.get("torch_dtype"))

    @property
    def context_length(self) -> int | None:
        return _number(self._text, _CONTEXT)

    @property
    def dimensions(self) -> Dimensions:
        found = {field: _number(self._text, names) for field, names in _NAMES.items()}
        hidden, heads = found["hidden_size"], found["attention_heads"]
        if self._text.get("multi_query") is True and not self._text.get("new_decoder_architecture"):
            found["kv_heads"] = 1
        found["kv_heads"] = found["kv_heads"] or heads
        if hidden and heads:
            found["head_size"] = found["head_size"] or hidden // heads
        if self._text.get("use_sliding_window") is False:  # Qwen2 states a window that it does not use.
            found["sliding_window"] = None
        kinds = self._text.get("layer_types")
        kinds = kinds if isinstance(kinds, list) else []
        if found["sliding_window"] and (layers := found["layers"]):
            period = _number(self._text, ("sliding_window_pattern",)) or _FULL_LAYER_EVERY.get(self.model_type or "")
            unlisted = layers - layers // period if period else layers
            found["window_layers"] = kinds.count("sliding_attention") if kinds else unlisted
        found["recurrent_layers"] = sum(kind in _RECURRENT for kind in kinds) or None
        return Dimensions(**found)

    @property
    def quantization(self) -> Quantization | None:
        section = _section(self._text, "quantization_config")
        if not (method := _word(section.get("quant_method"))):
            return None
        group = _section(_section(_section(section, "config_groups"), "group_0"), "weights")
        flagged = next((bits for flag, bits in _BITS_BY_FLAG.items() if section.get(flag) is True), None)
        bits = _number(section, _BITS) or _number(group, ("num_bits",)) or flagged or _BITS_BY_METHOD.get(method)
        return Quantization(method=method, bits=bits)


def _section(document: Mapping[str, object], name: str) -> Mapping[str, object]:
    value = document.get(name)
    return value if isinstance(value, dict) else {}


def _word(value: object) -> str | None:
    # Short ASCII, so that an inspection always fits in a termination message.
    return (
        value if isinstance(value, str) and 0 < len(value) <= 128 and value.isascii() and value.isprintable() else None
    )


def _number(document: Mapping[str, object], names: tuple[str, ...]) -> int | None:
    values = (document.get(name) for name in names)
    return next((value for value in values if type(value) is int and 0 < value < 2**31), None)
