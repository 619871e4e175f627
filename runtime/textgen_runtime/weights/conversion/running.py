"""Copies tensors from the downloaded files into one new file, a block at a time, and reads it back to check it."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from textgen_runtime.protocol.weights import Reason, Stage
from textgen_runtime.tensor_files import ckpt, pytorch, safetensors
from textgen_runtime.tensor_files.tensor import FormatError, Tensor
from textgen_runtime.weights.conversion.names import for_mindformers
from textgen_runtime.weights.conversion.planning import Conversion
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.progress import Listener, Meter
from textgen_runtime.weights.writeback import Writeback

_READERS = {".safetensors": safetensors.read, ".bin": pytorch.read}


def convert(conversion: Conversion, origin: Path, target: Path, listener: Listener) -> ModelFile:
    """Reads the inputs in the folder `origin`, and gives the checked file that it wrote in the folder `target`."""
    llama, name = conversion.llama, conversion.output
    encode, read = (ckpt.encode, ckpt.read) if llama else (safetensors.encode, safetensors.read)
    try:
        tensors = _tensors(origin / file.path for file in conversion.inputs)
        if llama:
            tensors = for_mindformers(tensors, llama)
            if difference := llama.mismatch(_described(tensors)):
                message = f"the weights do not suit config.json ({difference}): use a complete copy of one model"
                raise WeightsError(Reason.CONVERSION_FAILED, message)
        digest = _write(encode(tensors), target / name, sum(tensor.size for tensor in tensors.values()), listener)
    except FormatError as error:
        raise WeightsError(Reason.CONVERSION_FAILED, f"{error}: use a sound copy, in safetensors") from None
    try:
        if _described(read(target / name)) != _described(tensors):
            raise FormatError("it holds other tensors than were written")
    except FormatError as error:
        message = f"{name} does not read back ({error}): check the disk that holds the store"
        raise WeightsError(Reason.CONVERSION_FAILED, message) from None
    return ModelFile(path=name, size=(target / name).stat().st_size, digest=digest)


def _tensors(paths: Iterable[Path]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for path in paths:
        for name, tensor in _READERS[path.suffix](path).items():
            if name in tensors:
                raise FormatError(f"both {tensors[name].path.name} and {path.name} hold {name!r}")
            tensors[name] = tensor
    return tensors


def _described(tensors: Mapping[str, Tensor]) -> dict[str, tuple[tuple[int, ...], str]]:
    return {name: (tensor.shape, tensor.dtype.name) for name, tensor in tensors.items()}


def _write(blocks: Iterable[bytes], path: Path, content: int, listener: Listener) -> str:
    """Progress counts up to the tensors' `content` bytes; the format's own few bytes come on top."""
    meter, digest, written = Meter(listener, Stage.CONVERTING, content), hashlib.sha256(), 0
    meter.add(0)
    with path.open("wb") as stream:
        writeback = Writeback(stream)
        for block in blocks:
            stream.write(block)
            digest.update(block)
            meter.add(max(0, min(len(block), content - written)))
            written += len(block)
            writeback.reached(written)
        stream.flush()
        os.fsync(stream.fileno())
    return digest.hexdigest()
