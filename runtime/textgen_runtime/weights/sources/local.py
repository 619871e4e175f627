"""`file:///path` and `pvc://claim/path`: a folder that is used in place, and never written to."""

import hashlib
import os
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

from textgen_runtime.protocol.weights import ModelRequest, Reason, claim_of
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.sources.fingerprint import covered_paths, served_paths

_RESTART = "to serve the new ones, give the service's annotation textgen.dev/restart a new value"
_CHUNK = 2**20
_Listing = list[tuple[str, os.stat_result]]


class LocalFolder:
    server = ""

    def __init__(self, request: ModelRequest) -> None:
        self._request = request
        claim = claim_of(request.uri, request.format)
        self.folder = Path(claim.folder if claim else unquote(request.uri.removeprefix("file://")))
        self._to_move_on = _RESTART if claim else "try again when nothing writes to the folder"
        for field, value in (("revision", request.revision), ("endpoint", request.endpoint)):
            if value is not None:
                raise WeightsError(Reason.INVALID_SOURCE, f"a folder has no {field}: remove model.{field}")

    def resolve(self, known: str | None = None) -> str:
        if self._request.expected_revision:
            return self._request.expected_revision
        listing = self._listing()
        if known and self._is(listing, known):
            return known
        return _digest(listing, served_paths(_files(listing), self._read, self._request))

    def files(self, revision: str) -> list[ModelFile]:
        listing = self._listing()
        if not self._is(listing, revision):
            message = f"its files have changed since revision {revision}: {self._to_move_on}"
            raise WeightsError(Reason.SOURCE_CHANGED, message)
        return list(_files(listing).values())

    def read(
        self, revision: str, file: ModelFile, offset: int = 0, end: int | None = None
    ) -> Generator[bytes, None, None]:
        return self._read(file, offset, end)

    def _read(self, file: ModelFile, offset: int, end: int | None) -> Generator[bytes, None, None]:
        with _explained(), (self.folder / file.path).open("rb") as stream:
            stream.seek(offset)
            while chunk := stream.read(_CHUNK if end is None else min(_CHUNK, end - stream.tell())):
                yield chunk

    def _is(self, listing: _Listing, revision: str) -> bool:
        files = _files(listing)
        # The operator may still hold an earlier release's revision, which covered every file.
        covered = chain([files], covered_paths(files, lambda: served_paths(files, self._read, self._request)))
        return any(_digest(listing, paths) == revision for paths in covered)

    def _listing(self) -> _Listing:
        # One level down is enough for chat templates, and a mistyped path such as /home is not walked.
        with _explained():
            paths = [*self.folder.iterdir(), *self.folder.glob("[!.]*/*")]
            return [(str(path.relative_to(self.folder)), path.stat()) for path in sorted(paths) if _is_file(path)]


def _files(listing: _Listing) -> dict[str, ModelFile]:
    return {name: ModelFile(path=name, size=stat.st_size) for name, stat in listing}


def _digest(listing: _Listing, paths: Collection[str]) -> str:
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in listing if name in paths]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:40]


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except PermissionError:
        return False


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        message = "there is no such folder: name the folder that holds config.json"
        raise WeightsError(Reason.MODEL_NOT_FOUND, message) from None
    except (OSError, ValueError) as error:
        raise WeightsError(Reason.UNUSABLE_MODEL, f"{error}: make the folder readable by user {os.getuid()}") from None
