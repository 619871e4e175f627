"""Copies tensors from the downloaded files into one new file, a block at a time, and reads it back to check it."""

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
from textgen_runtime.weights.writeback import write_file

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
        meter = Meter(listener, Stage.CONVERTING, sum(tensor.size for tensor in tensors.values()))
        meter.add(0)
        digest = write_file(target / name, encode(tensors), meter.reach)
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
