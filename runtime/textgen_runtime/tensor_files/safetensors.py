"""*.safetensors: the length of a JSON header, the header, and the tensors' bytes."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from textgen_runtime.tensor_files.tensor import DTYPES, FormatError, Span, Tensor, naturals

_TYPES = {dtype.safetensors: dtype for dtype in DTYPES}
_LARGEST_HEADER = 16 * 2**20


def read(path: Path) -> dict[str, Tensor]:
    try:
        return _read(path)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(f"{path.name} is no sound safetensors file ({error})") from None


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


def _read(path: Path) -> dict[str, Tensor]:
    size = path.stat().st_size
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        if length > min(size - 8, _LARGEST_HEADER):
            raise ValueError("it does not begin with a header")
        entries = json.loads(stream.read(length))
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
