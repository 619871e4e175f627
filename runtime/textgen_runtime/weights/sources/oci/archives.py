"""Reads the members of a layer's tar archive. It writes nothing, and so follows no link and trusts no name."""

import gzip
import io
import sys
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Literal, cast

from pydantic import BaseModel, ConfigDict

from textgen_crds.quantity import format_bytes
from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.selection import TEMPLATES_FOLDER, may_be_needed
from textgen_runtime.weights.sources.oci.layers import Layer, Packing

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_BLOCK = 2**20
_MOST_MEMBERS = 200_000  # tarfile keeps each header in memory.
_MOST_MODEL_FILES = 10_000
# Weights hardly compress, and nothing else in a layer is large.
_MOST_GROWTH, _FREE_GROWTH = 100, 64 * 2**20
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_MALFORMED = (tarfile.TarError, gzip.BadGzipFile, zlib.error, zstd.ZstdError, EOFError, ValueError, RecursionError)


class Member(BaseModel):
    model_config = ConfigDict(frozen=True)

    path: str
    """Relative to the layer's folder for models."""
    kind: Literal["file", "link", "removal"] = "file"
    """A removal hides what lower layers have at this path or below it."""
    size: int = 0
    offset: int = 0
    """Where its bytes begin in the uncompressed layer."""
    sha256: str | None = None

    @property
    def may_be_served(self) -> bool:
        """Whether an engine could need it, in whichever folder the model turns out to be."""
        folder, _, name = self.path.rpartition("/")
        return self.kind == "file" and (
            may_be_needed(name) or may_be_needed(self.path) or folder.endswith(TEMPLATES_FOLDER)
        )


class Archive:
    """Reads only forward, so that a compressed layer is passed over once."""

    def __init__(self, layer: Layer, blob: IO[bytes]) -> None:
        self._layer, self._stream = layer, blob
        self._limit = layer.size * _MOST_GROWTH + _FREE_GROWTH if layer.is_compressed else layer.size
        if layer.packing is Packing.GZIP:
            self._stream = cast(IO[bytes], gzip.GzipFile(fileobj=blob, mode="rb"))
        elif layer.packing is Packing.ZSTD:
            self._stream = cast(IO[bytes], zstd.ZstdFile(blob))

    def members(self) -> Iterator[Member]:
        """Yields what lies in the layer's folder for models. A member's `content` can be read before the next."""
        found = 0
        with self._explained(), tarfile.open(fileobj=cast(IO[bytes], _SmallReads(self._stream)), mode="r:") as tar:
            for count, header in enumerate(iter(tar.next, None)):
                if not 0 <= header.size <= self._limit - header.offset_data:
                    raise self._refused(
                        f"unpacks to over {format_bytes(self._limit)}, from {format_bytes(self._layer.size)}"
                    )
                if count == _MOST_MEMBERS or found == _MOST_MODEL_FILES:
                    raise self._refused("holds too many files")
                if member := self._member(header):
                    found += 1
                    yield member
            # tarfile takes a damaged header for the end, and a lower layer's file would then stand in for this one's.
            if not self._layer.is_compressed:
                self._stream.seek(tar.offset)
                if any(self._stream.read(tarfile.BLOCKSIZE)):
                    raise self._layer.blob.arrived_damaged()

    def content(self, member: Member) -> Iterator[bytes]:
        with self._explained():
            self._stream.seek(member.offset)
            for start in range(0, member.size, _BLOCK):
                block = self._stream.read(wanted := min(_BLOCK, member.size - start))
                if len(block) < wanted:
                    raise EOFError("it ends early")
                yield block

    def _member(self, header: tarfile.TarInfo) -> Member | None:
        layer, path = self._layer, clean_path(header.name)
        parent, _, name = path.rpartition("/")
        is_removal = name.startswith(_WHITEOUT)
        if is_removal:
            path = parent if name == _OPAQUE else f"{parent}/{name.removeprefix(_WHITEOUT)}".lstrip("/")
            if f"{path}/" == layer.folder or not path:
                return Member(path="", kind="removal")
        if not path.startswith(layer.folder) or (header.isdir() and not is_removal):
            return None
        path = path.removeprefix(layer.folder)
        if is_removal or not header.isreg() or header.issparse():
            return Member(path=path, kind="removal" if is_removal else "link")
        if layer.stated_size is not None and path == clean_path(layer.path or "") and header.size != layer.stated_size:
            raise self._refused(f"holds {header.size:,} bytes of {path}, and its manifest states {layer.stated_size:,}")
        return Member(path=path, size=header.size, offset=header.offset_data)

    def _refused(self, cause: str) -> WeightsError:
        return WeightsError(Reason.UNUSABLE_MODEL, f"{self._layer.name} {cause}: pack and push the model again")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _MALFORMED as error:
            raise self._refused(f"is no sound {self._layer.packing.name.lower()} archive ({error})") from None


def clean_path(name: str) -> str:
    """Returns a name without the `/` or `./` that archives put before it."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or "\0" in name:
        message = f"the file name {name[:200]!r} does not stay in the model's folder: pack and push the model again"
        raise WeightsError(Reason.UNUSABLE_MODEL, message)
    return "/".join(parts).encode(errors="replace").decode()


class _SmallReads(io.RawIOBase):
    """tarfile reads an extended header whole, at whatever size the archive claims."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def read(self, size: int = -1) -> bytes:
        if not 0 <= size <= _BLOCK:
            raise ValueError(f"a header of {size:,} bytes")
        return self._stream.read(size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()
