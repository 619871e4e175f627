"""Revisions for sources that name no commit: a digest of the listing stands for one.

Such a source serves only its present files. So a revision that was resolved earlier is compared with the listing before
anything is read, and pods of one service never hold different weights under one name. Only the files that an engine may
need count, so that an edited README changes nothing.
"""

import hashlib
import re
import threading
from collections.abc import Callable
from typing import NamedTuple

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.selection import may_be_needed

_PINNED = re.compile(r"(?:(?P<branch>.+)@)?(?P<digest>files-[0-9a-f]{24})")


class Entry(NamedTuple):
    file: ModelFile
    mark: str
    """Changes when the file does."""


class Listing:
    """`model.revision` may be a branch, a digest, or `branch@digest`."""

    def __init__(self, revision: str | None, list_entries: Callable[[], list[Entry]]) -> None:
        pinned = _PINNED.fullmatch(revision or "")
        self.branch: str | None = pinned["branch"] if pinned else revision
        self._pin = pinned["digest"] if pinned else None
        self._list_entries = list_entries
        self._lock = threading.Lock()
        self._listed: tuple[str, dict[str, Entry]] | None = None

    def resolve(self) -> str:
        return self._pin or self._present()[0]

    def at(self, revision: str) -> dict[str, Entry]:
        present, entries = self._present()
        if present != revision:
            branch = f"{self.branch}@" if self.branch else ""
            raise WeightsError(
                Reason.SOURCE_CHANGED,
                f"its files have changed since revision {revision}: put the old ones back, "
                f"or set model.revision to {branch}{present} to serve the new ones",
            )
        return entries

    def check_again(self, revision: str) -> None:
        """After a file turned out to be gone or different, raises the error that says so."""
        with self._lock:
            self._listed = None
        self.at(revision)

    def _present(self) -> tuple[str, dict[str, Entry]]:
        with self._lock:
            if self._listed is None:
                entries = {entry.file.path: entry for entry in self._list_entries()}
                marks = sorted((path, e.file.size, e.mark) for path, e in entries.items() if may_be_needed(path))
                self._listed = f"files-{hashlib.sha256(ascii(marks).encode()).hexdigest()[:24]}", entries
            return self._listed
