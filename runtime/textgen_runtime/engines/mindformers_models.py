"""Which models MindFormers runs, and what a config.json means to it.

Inspection refuses a model by these rules, conversion checks its result by them, and the worker builds its network from
them, so the three cannot disagree. A setting that MindFormers' Llama lacks is refused: ignoring it would give a model
that loads and talks nonsense.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

CONVERTED = {"LlamaForCausalLM": "llama", "Qwen2ForCausalLM": "qwen2"}
"""Architectures, with their model types, that run from a .ckpt."""
DIRECT = {
    "Qwen3ForCausalLM": "qwen3",
    "Qwen3MoeForCausalLM": "qwen3_moe",
    "Glm4ForCausalLM": "glm4",
    "Glm4MoeForCausalLM": "glm4_moe",
    "DeepseekV3ForCausalLM": "deepseek_v3",
}
"""Those that MindFormers reads from safetensors. Their kernels exist only on Ascend."""

EMBEDDINGS = "model.tok_embeddings.embedding_weight"
HEAD = "lm_head.weight"
MISMATCH = "versions do not match: "
"""Begins the worker's last words when MindFormers, MindSpore, CANN and the driver do not belong together."""

_OTHER_ENGINE = "set another engine.name"
# A config.json that MindFormers saved has its own names.
_ALIASES = {
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "n_kv_heads": "num_key_value_heads",
    "theta": "rope_theta",
    "seq_length": "max_position_embeddings",
}
# Settings of which MindFormers' Llama implements only one value.
_FIXED = {
    "hidden_act": "silu",
    "mlp_bias": False,
    "use_sliding_window": False,
    "partial_rotary_factor": 1,
    "truncate": True,
    "extend_method": "None",
}


class UnsupportedModelError(ValueError):
    """The message names the cause and the remedy."""


class Rope(NamedTuple):
    """As MindFormers' `extend_method` and `scaling_factor`."""

    method: str = "None"
    scaling: float | dict[str, float] = 1.0
    trained_context: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Llama:
    """A Llama, or a Qwen2, which is one with biases on its queries, keys and values."""

    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    vocabulary: int
    context: int
    norm_epsilon: float
    theta: float
    rope: Rope
    qkv_bias: bool
    output_bias: bool
    tied: bool

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes().values()))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor of its checkpoint."""
        hidden, kv = self.hidden, self.kv_heads * self.head_size
        layer: dict[str, tuple[int, ...]] = {"attention_norm.weight": (hidden,), "ffn_norm.weight": (hidden,)}
        for name, rows in (("wq", hidden), ("wk", kv), ("wv", kv), ("wo", hidden)):
            layer[f"attention.{name}.weight"] = (rows, hidden)
            if self.output_bias if name == "wo" else self.qkv_bias:
                layer[f"attention.{name}.bias"] = (rows,)
        layer["feed_forward.w1.weight"] = layer["feed_forward.w3.weight"] = (self.intermediate, hidden)
        layer["feed_forward.w2.weight"] = (hidden, self.intermediate)
        return {
            EMBEDDINGS: (self.vocabulary, hidden),
            **{f"model.layers.{at}.{name}": shape for at in range(self.layers) for name, shape in layer.items()},
            "model.norm_out.weight": (hidden,),
            **({} if self.tied else {HEAD: (self.vocabulary, hidden)}),
        }

    def mismatch(self, found: Mapping[str, tuple[tuple[int, ...], str]]) -> str | None:
        """How a checkpoint with these shapes and types differs from this model's, if it does."""
        shapes = self.shapes()
        for name, shape in shapes.items():
            if name not in found:
                return f"{name} is missing"
            if found[name][0] != shape:
                return f"{name} has the shape {list(found[name][0])} and config.json implies {list(shape)}"
            if found[name][1] not in ("float32", "float16", "bfloat16"):
                return f"{name} is {found[name][1]}, not float32, float16 or bfloat16"
        return next((f"config.json has no place for {name!r}" for name in found if name not in shapes), None)


def architecture_of(config: Mapping[str, object], *, ascend: bool) -> str:
    """A key of `CONVERTED` or, on Ascend, of `DIRECT`."""
    known, stated, kind = CONVERTED | DIRECT, config.get("architectures"), config.get("model_type")
    by_type = next((name for name in known if known[name] == kind), kind or "a model of no stated architecture")
    name = str(stated[0] if isinstance(stated, list) and stated else by_type)[:128]
    if name not in known:
        supported = f"{', '.join(CONVERTED)} and, on Ascend, {', '.join(DIRECT)}"
        raise UnsupportedModelError(f"MindFormers cannot run {name}, only {supported}: {_OTHER_ENGINE}")
    if name in DIRECT and not ascend:
        message = f"MindFormers runs {name} only on Ascend: set accelerator.type: ascend, or {_OTHER_ENGINE}"
        raise UnsupportedModelError(message)
    if quantization := config.get("quantization_config"):
        method = quantization.get("quant_method") if isinstance(quantization, dict) else quantization
        message = f"the weights are quantized ({method}): give MindFormers the original model, or {_OTHER_ENGINE}"
        raise UnsupportedModelError(message)
    return name


def llama_of(config: Mapping[str, object]) -> Llama:
    """Of an architecture in `CONVERTED`."""
    qwen = architecture_of(config, ascend=False) == "Qwen2ForCausalLM"
    rope = config.get("rope_scaling") or config.get("rope_parameters")  # the second since Transformers 5
    stated = {**config, **(rope if isinstance(rope, dict) else {})}
    values = {_ALIASES[name]: value for name, value in stated.items() if name in _ALIASES}
    values |= {name: value for name, value in stated.items() if value is not None}
    hidden, heads = _count(values, "hidden_size"), _count(values, "num_attention_heads")
    kv_heads = _count(values, "num_key_value_heads", heads)
    if hidden % heads or heads % kv_heads:
        raise UnsupportedModelError(f"config.json has {heads} heads and {kv_heads} KV heads for {hidden}: repair it")
    for name, only in {**_FIXED, "head_dim": hidden // heads}.items():
        if values.get(name, only) != only:
            message = f"config.json has {name} = {values[name]!r}, and MindFormers runs only {only!r}"
            raise UnsupportedModelError(f"{message}: {_OTHER_ENGINE}")
    context = _count(values, "max_position_embeddings", 2048)
    scaled = _rope(values, context) if rope else Rope()
    if scaled.method in ("PI", "YARN"):  # These models state the length that they had before they were stretched.
        context = max(context, int(scaled.trained_context * _number(values, "factor")))
    return Llama(
        layers=_count(values, "num_hidden_layers", most=1024),
        hidden=hidden,
        intermediate=_count(values, "intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        vocabulary=_count(values, "vocab_size"),
        context=context,
        norm_epsilon=_number(values, "rms_norm_eps", 1e-6),
        theta=_number(values, "rope_theta", 10000),
        rope=scaled,
        qkv_bias=qwen or bool(values.get("attention_bias") or values.get("qkv_has_bias")),
        output_bias=not qwen and bool(values.get("attention_bias") or values.get("attn_proj_has_bias")),
        tied=bool(values.get("tie_word_embeddings")),
    )


def _rope(values: Mapping[str, object], context: int) -> Rope:
    kind = values.get("rope_type") or values.get("type") or "default"
    if kind == "default":
        return Rope()
    if kind not in ("linear", "llama3", "yarn"):
        message = f"config.json has rope scaling of type {kind!r}, and MindFormers runs only linear, llama3 and yarn"
        raise UnsupportedModelError(f"{message}: {_OTHER_ENGINE}")
    factor, trained = _number(values, "factor"), _count(values, "original_max_position_embeddings", context)
    if kind == "linear":  # MindFormers 1.9's own "linear" refuses every factor; interpolating positions is the same.
        return Rope("PI", factor, trained)
    scaling = {"factor": factor, "original_max_position_embeddings": trained}
    if kind == "llama3":
        bands = {name: _number(values, name) for name in ("low_freq_factor", "high_freq_factor")}
        return Rope("LLAMA3", scaling | bands, trained)
    # Attention is scaled by m(mscale) / m(mscale_all_dim), where m(x) = 1 + 0.1 x ln(factor).
    mscale, all_dims = 1.0, 0.0
    if "attention_factor" in values and factor > 1:
        mscale = (_number(values, "attention_factor") - 1) / (0.1 * math.log(factor))
    elif values.get("mscale") and values.get("mscale_all_dim"):
        mscale, all_dims = _number(values, "mscale"), _number(values, "mscale_all_dim")
    ramp = {"beta_fast": _number(values, "beta_fast", 32), "beta_slow": _number(values, "beta_slow", 1)}
    return Rope("YARN", scaling | ramp | {"mscale": mscale, "mscale_all_dim": all_dims}, trained)


def _number(values: Mapping[str, object], name: str, default: float | None = None) -> float:
    value = values.get(name, default)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**63:
        raise UnsupportedModelError(f"config.json has {name} = {value!r}: make it a positive number")
    return float(value)


def _count(values: Mapping[str, object], name: str, default: int | None = None, most: int = 2**31) -> int:
    value = values.get(name, default)
    if type(value) is not int or not 0 < value <= most:
        raise UnsupportedModelError(f"config.json has {name} = {value!r}: make it a whole number from 1 to {most}")
    return value
