"""A tensor that stays on disk."""

import itertools
import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

_BLOCK = 2**20
_UNSIGNED: dict[int, Literal["B", "H", "I", "Q"]] = {1: "B", 2: "H", 4: "I", 8: "Q"}


class FormatError(ValueError):
    """A file is not what its name says. The message names the file and the fault."""


class DType(NamedTuple):
    name: str
    size: int
    safetensors: str
    pytorch: str
    ckpt: str


DTYPES = (
    DType("float64", 8, "F64", "DoubleStorage", "Float64"),
    DType("float32", 4, "F32", "FloatStorage", "Float32"),
    DType("float16", 2, "F16", "HalfStorage", "Float16"),
    DType("bfloat16", 2, "BF16", "BFloat16Storage", "BFloat16"),
    DType("int64", 8, "I64", "LongStorage", "Int64"),
    DType("int32", 4, "I32", "IntStorage", "Int32"),
    DType("int16", 2, "I16", "ShortStorage", "Int16"),
    DType("int8", 1, "I8", "CharStorage", "Int8"),
    DType("uint8", 1, "U8", "ByteStorage", "UInt8"),
    DType("bool", 1, "BOOL", "BoolStorage", "Bool"),
)


class Span(NamedTuple):
    offset: int
    size: int


@dataclass(frozen=True, slots=True)
class Tensor:
    dtype: DType
    shape: tuple[int, ...]
    path: Path
    spans: tuple[Span, ...]
    strides: tuple[int, ...] | None = None
    """Of a view, such as a transpose, whose elements are scattered over its one span."""

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.size

    def blocks(self) -> Iterator[bytes]:
        """The elements in row-major order."""
        return self._gathered(self.strides) if self.strides else self._copied()

    def _copied(self) -> Iterator[bytes]:
        with self.path.open("rb") as stream:
            for offset, size in self.spans:
                stream.seek(offset)
                for done in range(0, size, _BLOCK):
                    wanted = min(_BLOCK, size - done)
                    if len(block := stream.read(wanted)) < wanted:
                        raise FormatError(f"{self.path.name} became shorter while it was read")
                    yield block

    def _gathered(self, strides: tuple[int, ...]) -> Iterator[bytes]:
        # Mapped pages are the kernel's to drop, so they cannot exhaust a container's memory.
        offset, size = self.spans[0]
        with self.path.open("rb") as stream:
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        elements = memoryview(mapped)[offset : offset + size].cast(_UNSIGNED[self.dtype.size])
        length, step = self.shape[-1], strides[-1]
        for index in itertools.product(*map(range, self.shape[:-1])):
            first = sum(position * stride for position, stride in zip(index, strides, strict=False))
            if step:
                yield elements[first : first + length * step : step].tobytes()
            else:
                yield elements[first : first + 1].tobytes() * length


def naturals(values: object) -> tuple[int, ...]:
    """A shape, strides or offsets, from a file that anybody may have written."""
    if not isinstance(values, list | tuple) or not all(type(value) is int and value >= 0 for value in values):
        raise ValueError("a shape or an offset is not a natural number")
    return tuple(values)
