"""Whether a model needs converting, and whether it can be, from its config and its files' names alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from textgen_runtime.engines.mindformers_models import DIRECT, Llama, UnsupportedModelError, architecture_of, llama_of
from textgen_runtime.protocol.weights import Reason, WeightsFormat
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile

_CKPT, _SAFETENSORS = OUTPUTS = ("model.ckpt", "model.safetensors")


@dataclass(frozen=True)
class Conversion:
    inputs: list[ModelFile]
    llama: Llama | None
    """What to make a .ckpt of. Without it the tensors keep their names, in a safetensors file."""

    @property
    def output(self) -> str:
        return _CKPT if self.llama else _SAFETENSORS

    def replaces(self, file: ModelFile) -> bool:
        return file in self.inputs or file.path.endswith(".index.json")


def plan(wanted: WeightsFormat, weights: Sequence[ModelFile], config: Mapping[str, object]) -> Conversion | None:
    """`None` if the engine reads these weights as they are."""
    if wanted is WeightsFormat.HUGGINGFACE:
        return None
    first = weights[0].path
    if first.startswith("consolidated"):
        raise _unusable(f"{first} is in Mistral's own layout: use a copy in the Transformers layout, or vllm")
    llama = _llama(wanted, first, config) if wanted.takes_ckpt else None
    return None if first.endswith(".ckpt" if llama else ".safetensors") else Conversion(list(weights), llama)


def _llama(wanted: WeightsFormat, first: str, config: Mapping[str, object]) -> Llama | None:
    try:
        architecture = architecture_of(config, ascend=wanted is WeightsFormat.MINDFORMERS_ASCEND)
        if architecture not in DIRECT:
            return llama_of(config)
    except UnsupportedModelError as error:
        raise _unusable(str(error)) from None
    if first.endswith(".ckpt"):
        raise _unusable(f"MindFormers reads {architecture} from safetensors, not from {first}: use a copy without it")
    return None


def _unusable(message: str) -> WeightsError:
    return WeightsError(Reason.UNUSABLE_MODEL, message)
