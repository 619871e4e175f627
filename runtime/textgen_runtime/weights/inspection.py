"""Learns what a model is and which files it needs, from a listing and a few small files."""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

from textgen_crds.quantity import format_bytes
from textgen_runtime.protocol.weights import Inspection, ModelRequest, Reason
from textgen_runtime.tensor_files import ckpt
from textgen_runtime.weights.conversion.planning import Conversion, plan
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import Checksum, ModelFile
from textgen_runtime.weights.model_config import ModelConfig
from textgen_runtime.weights.retry import with_backoff
from textgen_runtime.weights.selection import select
from textgen_runtime.weights.sources import Source

_LARGEST_DOCUMENT = 32 * 2**20  # The index of a large mixture of experts passes 10 MB.
_LFS_POINTER = b"version https://git-lfs"
_LARGEST_POINTER = 1024
_TOKENIZERS = ("tokenizer.json", "tokenizer.model")
_TEMPLATES = ("chat_template.jinja", "chat_template.json")


@dataclass(frozen=True)
class Contents:
    inspection: Inspection
    files: list[ModelFile]
    conversion: Conversion | None = None


def examine(source: Source, request: ModelRequest, revision: str) -> Contents:
    reader = _Reader(source, revision)
    listing = {file.path: file for file in with_backoff(lambda: source.files(revision))}
    checkpoints = [file for file in listing.values() if request.format.takes_ckpt and reader.is_checkpoint(file)]
    chosen = select(listing, reader.shards, with_code=request.trust_remote_code, checkpoints=checkpoints)
    files = chosen.weights + chosen.others
    document = reader.document(listing["config.json"])
    config = ModelConfig(document)
    for file in chosen.weights:
        if file.size == 0 or (file.size < _LARGEST_POINTER and reader.whole(file).startswith(_LFS_POINTER)):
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
        architecture=config.architecture,
        model_type=config.model_type,
        dtype=config.dtype,
        context_length=config.context_length,
        dimensions=config.dimensions,
        quantization=config.quantization,
        has_chat_template=_has_chat_template(listing, reader),
    )
    return Contents(inspection, files, conversion)


@dataclass(frozen=True)
class _Reader:
    source: Source
    revision: str

    def whole(self, file: ModelFile) -> bytes:
        def attempt() -> bytes:
            data, checksum = bytearray(), Checksum(file)
            with closing(self.source.read(self.revision, file)) as chunks:
                for chunk in chunks:
                    data += chunk
                    checksum.update(chunk)
                    if len(data) > _LARGEST_DOCUMENT:
                        message = f"{file.path} is over {format_bytes(_LARGEST_DOCUMENT)}: use a sound copy"
                        raise WeightsError(Reason.UNUSABLE_MODEL, message)
            if not checksum.matches():
                raise file.arrived_damaged()
            return bytes(data)

        return with_backoff(attempt)

    def document(self, file: ModelFile) -> Mapping[str, object]:
        try:
            document = json.loads(self.whole(file))
        except (ValueError, RecursionError) as error:
            raise WeightsError(Reason.UNUSABLE_MODEL, f"{file.path} is not JSON ({error}): repair it") from None
        if not isinstance(document, dict):
            raise WeightsError(Reason.UNUSABLE_MODEL, f"{file.path} is not a JSON object: repair it")
        return document

    def is_checkpoint(self, file: ModelFile) -> bool:
        """A MindSpore .ckpt beside config.json, or the Git LFS pointer to one, which is reported later."""

        def attempt() -> bytes:
            with closing(self.source.read(self.revision, file)) as chunks:
                return next(chunks, b"")

        if "/" in file.path or not file.path.endswith(".ckpt"):
            return False
        return with_backoff(attempt).startswith((ckpt.FIRST_BYTE, _LFS_POINTER))

    def shards(self, index: ModelFile) -> set[str]:
        tensors = self.document(index).get("weight_map")
        return {str(name) for name in tensors.values()} if isinstance(tensors, dict) else set()


def _has_chat_template(listing: Mapping[str, ModelFile], reader: _Reader) -> bool:
    if any(name in listing for name in _TEMPLATES):
        return True
    tokenizer = listing.get("tokenizer_config.json")
    return bool(tokenizer and reader.document(tokenizer).get("chat_template"))
