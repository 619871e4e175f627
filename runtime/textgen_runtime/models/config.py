"""The facts in a model's config.json, under the names that the model families give them.

The engine is the judge of the file. These facts only feed estimates and defaults, so what makes no sense is unknown.
"""

from collections.abc import Mapping
from typing import Self

from textgen_runtime.models.dimensions import dimensions_of
from textgen_runtime.models.profile import Dimensions, Quantization
from textgen_runtime.models.settings_file import SettingsFile, as_word

_LANGUAGE_MODEL = (("thinker_config", "text_config"), ("language_config",), ("llm_config",), ("text_config",))
_CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_sequence_length")
_VISION = ("vision_config", "vision_encoder", "visual", "vit_config", "img_processor", "mm_vision_tower")
_BITS_BY_METHOD = {"fp8": 8, "fbgemm_fp8": 8, "mxfp4": 4}
_BITS_BY_FLAG = {"load_in_4bit": 4, "load_in_8bit": 8}
_BITS_BY_ALGORITHM = {"FP4": 4, "INT4": 4, "W4": 4, "FP8": 8, "INT8": 8}


class ModelConfig:
    def __init__(self, document: Mapping[str, object], modelopt: Mapping[str, object] | None = None) -> None:
        """`modelopt` is hf_quant_config.json."""
        self._top, self._modelopt = SettingsFile(document), SettingsFile(modelopt)
        # A multimodal model keeps its language model's numbers further down.
        sections = (self._top.section(*path).values for path in ((), *_LANGUAGE_MODEL))
        self._text = SettingsFile({name: value for section in sections for name, value in section.items()})

    @classmethod
    def of_mistral(cls, params: Mapping[str, object]) -> Self:
        """From the params.json of Mistral's own layout, which names no architecture and no dtype."""
        given = SettingsFile(params)
        family = "Mixtral" if params.get("moe") else "Mistral"
        quantized = given.section("quantization").values and {"quantization_config": {"quant_method": "fp8"}}
        windows = [window for window in given.items("sliding_window") if isinstance(window, int | None)]
        pattern = {
            "sliding_window": max(filter(None, windows), default=None),
            "layer_types": ["sliding_attention" if window else "full_attention" for window in windows]
            * (min(given.number("n_layers") or 0, 1024) // max(1, len(windows))),
        }
        usual = {"architectures": [f"{family}ForCausalLM"], "model_type": family.lower(), "dtype": "bfloat16"}
        context = {"max_position_embeddings": given.number(*_CONTEXT) or 128_000}  # as vLLM takes it
        return cls({**usual, **(quantized or {}), **params, **context, **(pattern if windows else {})})

    @property
    def architecture(self) -> str | None:
        return next(map(as_word, self._top.items("architectures")), None)

    @property
    def model_type(self) -> str | None:
        return self._top.word("model_type")

    @property
    def is_encoder_decoder(self) -> bool:
        return self._top.values.get("is_encoder_decoder") is True

    @property
    def labels(self) -> int:
        """How many scores a classifier gives. Transformers leaves out its default of two."""
        return len(self._top.section("id2label").values) or self._top.number("num_labels") or 2

    @property
    def takes_images(self) -> bool:
        sections = (self._top, self._top.section("thinker_config"))
        return any(section.values.get(name) for section in sections for name in _VISION)

    @property
    def is_multimodal(self) -> bool:
        return self.takes_images or any("audio" in name or name == "thinker_config" for name in self._top.values)

    @property
    def dtype(self) -> str | None:
        return self._text.word("dtype", "torch_dtype") or self._top.word("dtype", "torch_dtype")

    @property
    def context_length(self) -> int | None:
        return self._text.number(*_CONTEXT)

    @property
    def dimensions(self) -> Dimensions:
        return dimensions_of(self._text)

    @property
    def quantization(self) -> Quantization | None:
        section = self._text.section("quantization_config")
        beside = self._modelopt.section("quantization")
        algorithm = section.word("quant_algo") or beside.word("quant_algo") or ""
        if not (method := section.word("quant_method") or (algorithm and "modelopt")):
            return None
        bits = (
            section.number("bits", "w_bit", "nbits"),
            *(bits for name, bits in _BITS_BY_ALGORITHM.items() if name in algorithm),
            section.section("config_groups", "group_0", "weights").number("num_bits"),
            *(bits for flag, bits in _BITS_BY_FLAG.items() if section.values.get(flag) is True),
            _BITS_BY_METHOD.get(method),
        )
        cache_bits = 8 if _has_fp8_cache(section if section.values else beside) else None
        return Quantization(method=method, bits=next(filter(None, bits), None), cache_bits=cache_bits)


def _has_fp8_cache(quantization: SettingsFile) -> bool:
    """ModelOpt says so in a word, or as compressed-tensors does."""
    word, scheme = quantization.word("kv_cache_quant_algo", "kv_cache_scheme"), quantization.section("kv_cache_scheme")
    return (word or "").upper() == "FP8" or (scheme.word("type"), scheme.number("num_bits")) == ("float", 8)
