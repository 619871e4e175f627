"""*.safetensors: the length of a JSON header, the header, and the tensors' bytes."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from textgen_runtime.tensor_files.tensor import DTYPES, FormatError, Span, Tensor, naturals

_TYPES = {dtype.safetensors: dtype for dtype in DTYPES}
_LARGEST_HEADER = 16 * 2**20

Part = Callable[[int, int], bytes]
"""Gives a file's bytes from a start to an end."""


def read(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as stream:
        return _tensors(path, path.stat().st_size, lambda start, end: os.pread(stream.fileno(), end - start, start))


def shapes(name: str, size: int, part: Part) -> dict[str, tuple[int, ...]]:
    """Reads only the header, of a file that may be elsewhere."""
    return {name: tensor.shape for name, tensor in _tensors(Path(name), size, part).items()}


def encode(tensors: Mapping[str, Tensor]) -> Iterator[bytes]:
    # The widest type first, so that each tensor is aligned for a reader that maps the file.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.size)
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in ordered:
        start, end = end, end + tensor.size
        entries[name] = {"dtype": tensor.dtype.safetensors, "shape": tensor.shape, "data_offsets": [start, end]}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    yield len(header).to_bytes(8, "little") + header
    for _, tensor in ordered:
        yield from tensor.blocks()


def _tensors(path: Path, size: int, part: Part) -> dict[str, Tensor]:
    try:
        return _parsed(path, size, part)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(f"{path.name} is no sound safetensors file ({error})") from None


def _parsed(path: Path, size: int, part: Part) -> dict[str, Tensor]:
    length = int.from_bytes(part(0, 8), "little") if size > 8 else 0
    if not 0 < length <= min(size - 8, _LARGEST_HEADER):
        raise ValueError("it does not begin with a header")
    entries = json.loads(part(8, 8 + length))
    tensors = {}
    for name, entry in entries.items():
        if name == "__metadata__":
            continue
        if entry["dtype"] not in _TYPES:
            raise ValueError(f"{name!r} has the unknown type {entry['dtype']!r}")
        start, end = naturals(entry["data_offsets"])
        span = Span(8 + length + start, end - start)
        tensors[name] = tensor = Tensor(_TYPES[entry["dtype"]], naturals(entry["shape"]), path, (span,))
        if span.size != tensor.size:
            raise ValueError(f"the size of {name!r} does not suit its shape")
        if span.offset + span.size > size:
            raise ValueError(f"it ends before {name!r} does")
    return tensors
