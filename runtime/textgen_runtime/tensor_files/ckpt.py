"""MindSpore's *.ckpt: a protocol buffer, handled field by field so that no tensor is held in memory.

    Checkpoint { repeated Value value = 1; }
    Value      { string tag = 1; Tensor tensor = 2; }
    Tensor     { repeated int64 dims = 1; string tensor_type = 2; bytes tensor_content = 3; }

A large tensor is cut into consecutive values of one tag, each of which repeats the whole shape.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from textgen_runtime.tensor_files.tensor import DTYPES, FormatError, Span, Tensor

FIRST_BYTE = b"\x0a"
"""TensorFlow and PyTorch Lightning also name their files *.ckpt."""

_SLICE = 512 * 2**20
_TYPES = {dtype.ckpt: dtype for dtype in DTYPES}
_NUMBER, _BYTES = 0, 2  # wire types
_CRC_MARK, _CRC_TRAILER = b"crc_num", 17  # what save_checkpoint(crc_check=True) appends
_LONGEST_TEXT = 1024


def read(path: Path) -> dict[str, Tensor]:
    """Leaves out values that are no numbers, such as the notes of a training run."""
    try:
        with path.open("rb") as stream:
            tensors = _read(stream, path)
        for name, tensor in tensors.items():
            if sum(span.size for span in tensor.spans) != tensor.size:
                raise ValueError(f"the size of {name!r} does not suit its shape")
    except ValueError as error:
        raise FormatError(f"{path.name} is no sound MindSpore checkpoint ({error})") from None
    return tensors


def encode(tensors: Mapping[str, Tensor]) -> Iterator[bytes]:
    for name, tensor in tensors.items():
        if not tensor.size:  # The format spells a scalar's shape as [0].
            raise FormatError(f"{name!r} has no elements, which a .ckpt cannot hold")
        left, room = tensor.size, 0
        for block in tensor.blocks():
            while block:
                if not room:
                    room = min(left, _SLICE)
                    left -= room
                    yield _opening(name, tensor, room)
                piece, block = block[:room], block[room:]
                room -= len(piece)
                yield piece


def _opening(name: str, tensor: Tensor, size: int) -> bytes:
    """All of a value but the `size` bytes that end it."""
    dims = b"".join(_key(1, _NUMBER) + _varint(dim) for dim in tensor.shape or (0,))
    inner = dims + _field(2, tensor.dtype.ckpt.encode()) + _field(3, b"", size)
    return _field(1, _field(1, name.encode()) + _field(2, inner, size), size)


def _field(number: int, start: bytes, more: int = 0) -> bytes:
    return _key(number, _BYTES) + _varint(len(start) + more) + start


def _key(number: int, wire_type: int) -> bytes:
    return _varint(number << 3 | wire_type)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _read(stream: BinaryIO, path: Path) -> dict[str, Tensor]:
    size = os.fstat(stream.fileno()).st_size
    stream.seek(max(0, size - _CRC_TRAILER))
    if stream.read(len(_CRC_MARK)) == _CRC_MARK:
        size -= _CRC_TRAILER
    tensors: dict[str, Tensor] = {}
    for _, record in _fields(stream, Span(0, size)):
        value = dict(_fields(stream, record))
        name = _text(stream, value.get(1))
        if 2 not in value:
            continue
        fields = list(_fields(stream, value[2]))
        kind, content = _text(stream, dict(fields).get(2)), dict(fields).get(3)
        if kind in _TYPES and isinstance(content, Span):
            dims = tuple(dim for number, dim in fields if number == 1 and isinstance(dim, int))
            earlier = tensors[name].spans if name in tensors else ()
            tensors[name] = Tensor(_TYPES[kind], () if dims == (0,) else dims, path, (*earlier, content))
    return tensors


def _fields(stream: BinaryIO, message: Span | int) -> Iterator[tuple[int, Span | int]]:
    if not isinstance(message, Span):
        raise ValueError("it has a number where a record belongs")
    position, end = message.offset, message.offset + message.size
    while position < end:
        stream.seek(position)
        number, wire_type = divmod(_read_varint(stream), 8)
        if wire_type not in (_NUMBER, _BYTES):
            raise ValueError("it is encrypted, or of another format")
        value, start = _read_varint(stream), stream.tell()
        position = start + value if wire_type == _BYTES else start
        if position > end:
            raise ValueError("it ends too early")
        yield number, Span(start, value) if wire_type == _BYTES else value


def _read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("it ends too early")


def _text(stream: BinaryIO, field: Span | int | None) -> str:
    if not isinstance(field, Span) or field.size > _LONGEST_TEXT:
        raise ValueError("a record lacks its name or type")
    stream.seek(field.offset)
    return stream.read(field.size).decode()
