"""Learns what a LoRA adapter is from its config and the header of its weights, and holds it against a model's files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from textgen_runtime.models.lora import Lora, LoraError, adapted, lora_of, mismatch
from textgen_runtime.protocol.weights import Reason
from textgen_runtime.tensor_files import safetensors
from textgen_runtime.tensor_files.tensor import FormatError
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.lora_files import CONFIG, WEIGHTS
from textgen_runtime.weights.reading import Reader


def examine_adapter(reader: Reader, listing: Mapping[str, ModelFile]) -> Lora:
    weights = listing[WEIGHTS]
    with _explained():
        shapes = safetensors.shapes(WEIGHTS, weights.size, lambda start, end: reader.part(weights, start, end))
        return lora_of(reader.document(listing[CONFIG]), shapes)


def check_against(adapter: Path, model: Path) -> None:
    """Raises `WeightsError` if a module that the adapter changes has another shape in the model.

    An engine may load such an adapter, and then die of the first request for it.
    """
    with _explained():
        modules = adapted(_shapes(adapter / WEIGHTS), json.loads((adapter / CONFIG).read_bytes())["r"])
    for shard in sorted(model.glob("*.safetensors")):
        try:
            cause = mismatch(modules, _shapes(shard))
        except (FormatError, OSError):
            continue  # The model's own files are for the engine to judge.
        if cause:
            raise WeightsError(Reason.WRONG_BASE_MODEL, f"{cause}: serve it on the model that it was trained on")


def _shapes(path: Path) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in safetensors.read(path).items()}


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise WeightsError(Reason.UNUSABLE_MODEL, f"{error}: upload it again, with Git LFS if it is in git") from None
    except LoraError as error:
        raise WeightsError(Reason.UNSUPPORTED_ADAPTER, str(error)) from None
