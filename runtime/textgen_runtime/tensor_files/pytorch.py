"""pytorch_model.bin, read without PyTorch and without running anything that the file names.

The file is a pickle of views into storages, and the storages' raw bytes: since PyTorch 1.6 as members of a zip archive,
before that one after another. A pickle builds its objects by calling functions that it names. Here the few names that
a state dict needs stand for functions of this module that only take notes, and any other name ends the reading.
"""

import io
import math
import pickle
import pickletools
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from textgen_runtime.tensor_files.tensor import DTYPES, DType, FormatError, Span, Tensor, naturals

_LARGEST_PICKLE = 16 * 2**20
_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field
_STORAGES = {("torch", dtype.pytorch): dtype for dtype in DTYPES}


class _Storage(NamedTuple):
    dtype: DType
    key: str


class _View(NamedTuple):
    storage: _Storage
    first: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _view(storage: object, first: object, shape: object, strides: object, *_: object) -> _View:
    if not isinstance(storage, _Storage):
        raise ValueError("a tensor has no storage")
    return _View(storage, naturals([first])[0], naturals(shape), naturals(strides))


_CALLS: Mapping[tuple[str, str], Callable[..., object]] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor"): _view,
    ("torch._utils", "_rebuild_tensor_v2"): _view,
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, path: Path, types: dict[str, DType]) -> None:
        super().__init__(io.BytesIO(pickled), encoding="utf-8")
        self._path, self._types = path, types

    def find_class(self, module: str, name: str) -> object:
        if dtype := _STORAGES.get((module, name)):
            return dtype
        if call := _CALLS.get((module, name)):
            return lambda *arguments: call(*arguments)  # A pickle can set attributes on whatever it is given.
        raise FormatError(f"{self._path.name} asks to run {f'{module}.{name}'!r}, and pickled code is never run")

    def persistent_load(self, pid: object) -> _Storage:
        match pid:
            case ("storage", DType() as dtype, str(key), _, _) | ("storage", DType() as dtype, str(key), _, _, None):
                self._types[key] = dtype
                return _Storage(dtype, key)
        raise ValueError("it refers to something that is no storage")


def read(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as stream:
        try:
            state, storages = (_zipped if stream.read(2) == b"PK" else _unzipped)(stream, path)
            if not isinstance(state, dict) or not state:
                raise ValueError("it holds no state dict")
            return {name: _tensor(name, view, storages, path) for name, view in state.items()}
        except FormatError:
            raise
        except Exception as error:  # Unpickling bad data can raise nearly anything.
            raise FormatError(f"{path.name} is no sound PyTorch checkpoint ({error})") from None


def _zipped(stream: BinaryIO, path: Path) -> tuple[object, dict[str, Span]]:
    spans = {}
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            if member.compress_type != zipfile.ZIP_STORED:
                raise ValueError("it was compressed after PyTorch saved it")
            stream.seek(member.header_offset)
            start = member.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size)))
            spans[member.filename.partition("/")[2]] = Span(start, member.file_size)
    if order := spans.get("byteorder"):
        stream.seek(order.offset)
        if stream.read(3) == b"big":
            raise ValueError("it was saved on a big-endian machine")
    stream.seek(spans["data.pkl"].offset)
    return _unpickle(stream, path, {}), {name.removeprefix("data/"): span for name, span in spans.items()}


def _unzipped(stream: BinaryIO, path: Path) -> tuple[object, dict[str, Span]]:
    stream.seek(0)
    types: dict[str, DType] = {}
    if _unpickle(stream, path, types) != _OLD_MAGIC:
        raise ValueError("it does not begin as one")
    _protocol, _machine, state, keys = (_unpickle(stream, path, types) for _ in range(4))
    spans = {}
    for key in keys if isinstance(keys, list) else ():
        size = int.from_bytes(stream.read(8), "little") * types[key].size
        spans[key] = Span(stream.tell(), size)
        stream.seek(size, io.SEEK_CUR)
    return state, spans


def _unpickle(stream: BinaryIO, path: Path, types: dict[str, DType]) -> object:
    """Reads one pickle, and notes in `types` the storages that it names."""
    start = stream.tell()
    window = io.BytesIO(stream.read(_LARGEST_PICKLE))
    for operation, argument, _ in pickletools.genops(window):
        # The unpickler would make room for that many entries, which lets five bytes ask for gigabytes.
        if operation.name.endswith("PUT") and int(argument or 0) > window.tell():
            raise ValueError("its pickle is malformed")
    stream.seek(start + window.tell())
    return _Unpickler(window.getvalue()[: window.tell()], path, types).load()


def _tensor(name: object, view: object, storages: Mapping[str, Span], path: Path) -> Tensor:
    if not isinstance(name, str) or not isinstance(view, _View):
        raise ValueError(f"its entry {name!r} is no tensor")
    dtype, storage = view.storage.dtype, storages[view.storage.key]
    axes = list(zip(view.shape, view.strides, strict=True))
    reach = 1 + sum((length - 1) * stride for length, stride in axes) if all(view.shape) else 0
    span = Span(storage.offset + view.first * dtype.size, reach * dtype.size)
    size = path.stat().st_size
    # A stride of 0 repeats one element, so a few bytes could stand for more than any disk holds.
    if span.offset + span.size > min(storage.offset + storage.size, size) or math.prod(view.shape) > size:
        raise ValueError(f"it ends before {name!r} does")
    in_order = all(length == 1 or stride == math.prod(view.shape[at + 1 :]) for at, (length, stride) in enumerate(axes))
    return Tensor(dtype, view.shape, path, (span,), None if in_order or not reach else view.strides)
