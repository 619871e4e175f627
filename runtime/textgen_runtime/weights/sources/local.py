"""`file:///path` and `pvc://claim/path`: a folder that is used in place, and never written to."""

import hashlib
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from textgen_runtime.protocol.weights import ModelRequest, Reason, claim_of
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.selection import may_be_needed

_RESTART = "to serve the new ones, give the service's annotation textgen.dev/restart a new value"
_Listing = list[tuple[str, os.stat_result]]


class LocalFolder:
    def __init__(self, request: ModelRequest) -> None:
        claim = claim_of(request.uri)
        self.folder = Path(claim.folder if claim else unquote(request.uri.removeprefix("file://")))
        self._to_move_on = _RESTART if claim else "try again when nothing writes to the folder"
        for field, value in (("revision", request.revision), ("endpoint", request.endpoint)):
            if value is not None:
                raise WeightsError(Reason.INVALID_SOURCE, f"a folder has no {field}: remove model.{field}")

    def resolve(self) -> str:
        return _digest(_needed(self._listing()))

    def files(self, revision: str) -> list[ModelFile]:
        listing = self._listing()
        # The operator may still hold an earlier release's revision, which covered every file.
        if revision not in (_digest(_needed(listing)), _digest(listing)):
            message = f"its files have changed since revision {revision}: {self._to_move_on}"
            raise WeightsError(Reason.SOURCE_CHANGED, message)
        return [ModelFile(path=name, size=stat.st_size) for name, stat in listing]

    def read(self, revision: str, file: ModelFile, offset: int = 0) -> Generator[bytes, None, None]:
        with _explained(), (self.folder / file.path).open("rb") as stream:
            stream.seek(offset)
            while chunk := stream.read(2**20):
                yield chunk

    def _listing(self) -> _Listing:
        # One level down is enough for chat templates, and a mistyped path such as /home is not walked.
        with _explained():
            paths = [*self.folder.iterdir(), *self.folder.glob("[!.]*/*")]
            return [(str(path.relative_to(self.folder)), path.stat()) for path in sorted(paths) if _is_file(path)]


def _needed(listing: _Listing) -> _Listing:
    return [(name, stat) for name, stat in listing if may_be_needed(name)]


def _digest(listing: _Listing) -> str:
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in listing]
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
