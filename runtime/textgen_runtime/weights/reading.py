"""Reads the few small files that tell what a model is, and which of a listing's files an engine needs."""

import json
import re
from collections.abc import Callable, Generator, Mapping
from contextlib import closing

import msgspec

from textgen_crds.quantity import format_bytes
from textgen_runtime.protocol.weights import ModelRequest, Reason, WeightsFormat
from textgen_runtime.tensor_files import ckpt
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import Checksum, ModelFile
from textgen_runtime.weights.lora_files import select_adapter
from textgen_runtime.weights.retry import with_backoff
from textgen_runtime.weights.selection import Selection, select

LFS_POINTER = b"version https://git-lfs"
LARGEST_DOCUMENT = 32 * 2**20
_LARGEST_INDEX = 160 * 2**20  # That of a large mixture of experts passes 50 MB.
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_TENSOR = re.compile(rb"%s(?:\s*+:\s*+(%s))?" % (_STRING, _STRING))

Read = Callable[[ModelFile, int, int | None], Generator[bytes, None, None]]
"""Gives a file's bytes from an offset to an end, as `Source.read` does for one revision."""


class _Index(msgspec.Struct):
    weight_map: msgspec.Raw = msgspec.Raw()
    """Left as text: as objects, a million tensors would not fit in the step's memory."""


class Reader:
    def __init__(self, read: Read, *, retries: bool = True) -> None:
        self._read, self._retries = read, retries

    def served(self, listing: Mapping[str, ModelFile], request: ModelRequest) -> Selection:
        if request.format is WeightsFormat.LORA:
            return select_adapter(listing)
        checkpoints = [file for file in listing.values() if request.format.takes_ckpt and self._is_checkpoint(file)]
        return select(listing, self._shards, with_code=request.trust_remote_code, checkpoints=checkpoints)

    def whole(self, file: ModelFile, largest: int = LARGEST_DOCUMENT) -> bytes:
        def attempt() -> bytes:
            data, checksum = bytearray(), Checksum(file)
            with closing(self._read(file, 0, None)) as chunks:
                for chunk in chunks:
                    data += chunk
                    checksum.update(chunk)
                    if len(data) > largest:
                        message = f"{file.path} is over {format_bytes(largest)}: use a sound copy"
                        raise WeightsError(Reason.UNUSABLE_MODEL, message)
            if not checksum.matches():
                raise file.arrived_damaged()
            return bytes(data)

        return self._tried(attempt)

    def part(self, file: ModelFile, start: int, end: int) -> bytes:
        """No hash vouches for these bytes."""

        def attempt() -> bytes:
            data = bytearray()
            with closing(self._read(file, start, end)) as chunks:
                while len(data) < end - start and (chunk := next(chunks, None)) is not None:
                    data += chunk
            if len(data) < end - start:
                raise file.arrived_damaged()
            return bytes(data[: end - start])

        return self._tried(attempt)

    def document(self, file: ModelFile) -> Mapping[str, object]:
        try:
            document = json.loads(self.whole(file))
        except (ValueError, RecursionError) as error:
            raise WeightsError(Reason.UNUSABLE_MODEL, f"{file.path} is not JSON ({error}): repair it") from None
        if not isinstance(document, dict):
            raise WeightsError(Reason.UNUSABLE_MODEL, f"{file.path} is not a JSON object: repair it")
        return document

    def _is_checkpoint(self, file: ModelFile) -> bool:
        """A MindSpore .ckpt beside config.json, or the Git LFS pointer to one, which is reported later."""

        def attempt() -> bytes:
            with closing(self._read(file, 0, min(file.size, len(LFS_POINTER)))) as chunks:
                return next(chunks, b"")

        if "/" in file.path or not file.path.endswith(".ckpt"):
            return False
        return self._tried(attempt).startswith((ckpt.FIRST_BYTE, LFS_POINTER))

    def _shards(self, index: ModelFile) -> set[str]:
        try:
            tensors = msgspec.json.decode(self.whole(index, _LARGEST_INDEX), type=_Index).weight_map
            names = {tensor[1] for tensor in _TENSOR.finditer(memoryview(tensors))}
            return {json.loads(name) for name in names if name}
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise WeightsError(
                Reason.UNUSABLE_MODEL, f"{index.path} is not a JSON index ({error}): repair it"
            ) from None

    def _tried(self, attempt: Callable[[], bytes]) -> bytes:
        return with_backoff(attempt) if self._retries else attempt()
