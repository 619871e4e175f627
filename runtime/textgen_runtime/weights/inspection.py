"""Learns what a model is and which files it needs, from a listing and a few small files."""

from dataclasses import dataclass
from functools import partial

from textgen_runtime.models.config import ModelConfig
from textgen_runtime.protocol.weights import Inspection, ModelRequest, Reason, WeightsFormat
from textgen_runtime.weights.conversion.planning import Conversion, plan
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.lora_inspection import examine_adapter
from textgen_runtime.weights.profiling import ModelFiles, profile_of
from textgen_runtime.weights.reading import LFS_POINTER, Reader
from textgen_runtime.weights.retry import with_backoff
from textgen_runtime.weights.selection import MISTRAL_CONFIG
from textgen_runtime.weights.sources import PackedSource, Source

_LARGEST_POINTER = 1024
_TOKENIZERS = ("tokenizer.json", "tokenizer.model")


@dataclass(frozen=True)
class Contents:
    inspection: Inspection
    files: list[ModelFile]
    conversion: Conversion | None = None


def examine(source: Source, request: ModelRequest, revision: str) -> Contents:
    reader = Reader(partial(source.read, revision))
    listing = {file.path: file for file in with_backoff(lambda: source.files(revision))}
    chosen = reader.served(listing, request)
    files = chosen.weights + chosen.others
    if request.format is WeightsFormat.LORA:
        total, lora = sum(file.size for file in files), examine_adapter(reader, listing)
        return Contents(Inspection(revision=revision, total_bytes=total, weight_bytes=files[0].size, lora=lora), files)
    small = ModelFiles(listing, reader)
    document, templates = small.document("config.json"), small.templates()
    if chosen.is_mistrals and MISTRAL_CONFIG in listing:
        config = ModelConfig.of_mistral(small.document(MISTRAL_CONFIG))
    else:
        config = ModelConfig(document, small.document("hf_quant_config.json"))
    for file in chosen.weights:
        if file.size == 0 or (file.size < _LARGEST_POINTER and reader.whole(file).startswith(LFS_POINTER)):
            message = f"{file.path} is empty or only a Git LFS pointer: run `git lfs pull` in the model's folder"
            raise WeightsError(Reason.UNUSABLE_MODEL, message)
    conversion = plan(request.format, chosen.weights, document)
    if request.format.takes_ckpt and not any(name in listing for name in _TOKENIZERS):
        raise WeightsError(Reason.UNUSABLE_MODEL, f"it has no tokenizer: add the model's {' or '.join(_TOKENIZERS)}")
    inspection = Inspection(
        revision=revision,
        total_bytes=sum(file.size for file in files),
        weight_bytes=sum(file.size for file in chosen.weights),
        converted_bytes=sum(file.size for file in conversion.inputs) if conversion else 0,
        unpacking_bytes=source.unpacking_bytes(revision, files) if isinstance(source, PackedSource) else None,
        architecture=config.architecture,
        model_type=config.model_type,
        dtype=config.dtype,
        context_length=config.context_length,
        dimensions=config.dimensions,
        quantization=config.quantization,
        has_chat_template=bool(templates),
        profile=profile_of(small, chosen, config, {"default": own} if (own := request.chat_template) else templates),
    )
    return Contents(inspection, files, conversion)
