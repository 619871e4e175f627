"""Sources whose revision is a digest of their listing.

A revision that was resolved earlier is compared with the listing before anything is read, so pods of one service never
hold different weights under one name. If the files have moved on, the revision is looked for in the source's history.
"""

import hashlib
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Mapping
from typing import NamedTuple

from textgen_runtime.protocol.weights import ModelRequest, Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.reading import Read
from textgen_runtime.weights.sources import network
from textgen_runtime.weights.sources.fingerprint import covered_paths, served_paths

_PINNED = re.compile(r"(?:(?P<branch>.+)@)?(?P<digest>files-[0-9a-f]{24})")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_DECISIVE = (".index.json", ".ckpt")  # What they hold, and not only their names, decides which files are served.


class Entry(NamedTuple):
    file: ModelFile
    mark: str
    """Changes when the file does."""
    version: str | None = None
    """What to ask the source for, to get the file as it is listed here."""


Snapshot = Mapping[str, Entry]


class FileChangedError(Exception):
    """The file, whose name this holds, is gone or is no longer the one that was listed."""


class ListedSource(ABC):
    """`model.revision` may be a branch, a digest, or `branch@digest`. A resolved one has a commit for its branch."""

    folder = None
    endpoint: str
    to_keep_history = ""
    """Ends the remedy for a revision that is gone."""

    def __init__(self, request: ModelRequest) -> None:
        pinned = _PINNED.fullmatch(request.revision or "")
        self.branch: str | None = pinned["branch"] if pinned else request.revision
        self._pin = None
        if pinned:
            self._pin = pinned[0] if _COMMIT.fullmatch(self.branch or "") else pinned["digest"]
        self._request = request
        self._lock = threading.RLock()
        self._listed: Snapshot | None = None
        self._found: dict[str, Snapshot] = {}
        self._served: tuple[frozenset[tuple[str, str]], set[str]] | None = None

    @abstractmethod
    def list_present(self) -> Snapshot: ...

    @abstractmethod
    def list_earlier(self, commit: str | None) -> Iterable[Snapshot]:
        """Returns the listings that the source has had and can still serve, the likeliest first."""

    @abstractmethod
    def read_entry(self, entry: Entry, offset: int, end: int | None) -> Generator[bytes, None, None]:
        """Raises `FileChangedError`, if at all, before it gives any byte."""

    def commits_of(self, served: Collection[Entry]) -> Iterable[str]:
        """Returns the commits that may hold exactly these files."""
        return ()

    def resolve(self, known: str | None = None) -> str:
        if self._pin:
            return self._pin
        present = self._present()
        if known and self._is(present, known):
            return known
        served = self.served(present)
        digest = _digest(present, served)
        for commit in self.commits_of([present[path] for path in served]):
            if snapshot := self._among(self.list_earlier(commit), digest):
                self._found[f"{commit}@{digest}"] = snapshot
                return f"{commit}@{digest}"
        self._found[digest] = present
        return digest

    def files(self, revision: str) -> list[ModelFile]:
        return [entry.file for entry in self.at(revision).values()]

    def read(
        self, revision: str, file: ModelFile, offset: int = 0, end: int | None = None
    ) -> Generator[bytes, None, None]:
        entry = self.at(revision)[file.path]
        try:
            yield from self.read_entry(entry, offset, end)
        except FileChangedError:
            self.forget()
            if (moved := self.at(revision)[file.path]) == entry:
                raise network.listed_but_absent(self.endpoint, file.path) from None
            yield from self._reader({file.path: moved})(file, offset, end)

    def served(self, snapshot: Snapshot) -> set[str]:
        """Returns the paths that a pod gets. The last answer is kept, as most of a history's listings share it."""
        key = frozenset((path, entry.mark if path.endswith(_DECISIVE) else "") for path, entry in snapshot.items())
        if (known := self._served) is None or known[0] != key:
            known = self._served = key, served_paths(_files(snapshot), self._reader(snapshot), self._request)
        return known[1]

    def at(self, revision: str) -> Snapshot:
        with self._lock:
            if revision not in self._found:
                self._found[revision] = self._find(revision)
            return self._found[revision]

    def forget(self) -> None:
        """Has the source listed again, after a file turned out to be gone or different."""
        with self._lock:
            self._listed, self._found = None, {}

    def _find(self, revision: str) -> Snapshot:
        commit = revision.rpartition("@")[0]
        if commit and (found := self._among(self.list_earlier(commit), revision)):
            return found
        try:
            present = self._present()
        except WeightsError as error:
            if error.reason is Reason.MODEL_NOT_FOUND and (found := self._among(self.list_earlier(None), revision)):
                return found
            raise
        if found := self._among([present], revision) or self._among(self.list_earlier(None), revision):
            return found
        message = f"its files have changed since revision {revision}: put the old ones back, {self._or_else(present)}"
        raise WeightsError(Reason.SOURCE_CHANGED, message + self.to_keep_history)

    def _or_else(self, present: Snapshot) -> str:
        try:
            digest = _digest(present, self.served(present))
        except WeightsError as error:
            return f"or complete the new ones ({error})"
        return f"or set model.revision to {f'{self.branch}@' if self.branch else ''}{digest} to serve the new ones"

    def _among(self, snapshots: Iterable[Snapshot], revision: str) -> Snapshot | None:
        return next((snapshot for snapshot in snapshots if self._is(snapshot, revision)), None)

    def _is(self, snapshot: Snapshot, revision: str) -> bool:
        covered = covered_paths(snapshot, lambda: self.served(snapshot))
        return any(_digest(snapshot, paths) == revision.rpartition("@")[2] for paths in covered)

    def _present(self) -> Snapshot:
        with self._lock:
            if self._listed is None:
                self._listed = self.list_present()
            return self._listed

    def _reader(self, snapshot: Snapshot) -> Read:
        def read(file: ModelFile, offset: int, end: int | None) -> Generator[bytes, None, None]:
            try:
                yield from self.read_entry(snapshot[file.path], offset, end)
            except FileChangedError:
                self.forget()
                message = f"{file.path} changed while it was read: try again when nothing writes to {self.endpoint}"
                raise WeightsError(Reason.CORRUPT_DOWNLOAD, message) from None

        return read


def _files(snapshot: Snapshot) -> dict[str, ModelFile]:
    return {path: entry.file for path, entry in snapshot.items()}


def _digest(snapshot: Snapshot, paths: Collection[str]) -> str:
    marks = sorted((path, snapshot[path].file.size, snapshot[path].mark) for path in paths)
    return f"files-{hashlib.sha256(ascii(marks).encode()).hexdigest()[:24]}"
