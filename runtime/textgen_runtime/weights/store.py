"""The models on disk: where each lies, and whether it is whole. `filling` puts them there.

<root>/<key>/             a published model, with its manifest
<root>/.partial/<key>/    a download under way, or one to be resumed
<root>/.locks/<key>       held by the process that fills or repairs the model
<root>/.used/<key>        held by each process that uses the model; its time is the last use
<root>/.compiled/<key>/   a folder for each service, in which its engines keep what they compiled for the model
<root>/.refs/             what each branch or tag last meant, at each server
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from textgen_runtime.protocol.weights import Inspection, ModelRequest, Reason, store_folder
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.manifest import Manifest, Ref

MAKE_ROOM = "free some space, or use a larger volume"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.partials = self.root / ".partial"

    def folder(self, request: ModelRequest, revision: str) -> Path:
        return self.root / store_folder(request, revision)

    def partial(self, folder: Path) -> Path:
        return self.partials / folder.name

    def lock_file(self, folder: Path) -> Path:
        return self.root / ".locks" / folder.name

    def use_file(self, folder: Path) -> Path:
        return self.root / ".used" / folder.name

    def intact(self, request: ModelRequest, revision: str) -> Inspection | None:
        """The model's inspection, if it is stored and untouched. Takes no lock and writes nothing."""
        folder = self.folder(request, revision)
        with self.explained():
            manifest = Manifest.current(folder, request)
            return manifest.inspection if manifest and not manifest.changed(folder) else None

    def remember(self, request: ModelRequest, server: str, revision: str) -> None:
        """Notes what the requested revision resolved to at this server, for `remembered`."""
        path = self._ref(request, server)
        with suppress(OSError):  # A read-only store still serves.
            if Ref.load(path) != Ref(revision=revision):
                path.parent.mkdir(exist_ok=True)
                Ref(revision=revision).save(path)
            self._ref(request, None).unlink(missing_ok=True)

    def remembered(self, request: ModelRequest, server: str) -> str | None:
        """A ref of release 0.1.0 names no server, and stands for any until one has answered for this model."""
        with self.explained():
            ref = Ref.load(self._ref(request, server)) or Ref.load(self._ref(request, None))
            return ref.revision if ref and self.folder(request, ref.revision).is_dir() else None

    def make_compile_cache(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause = f"cannot make a folder for the compile cache in {self.root} ({error.strerror})"
            remedy = f"let user {os.getuid()} write there, or set storage.compileCache: false"
            raise WeightsError(Reason.STORE_NOT_WRITABLE, f"{cause}: {remedy}") from None

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the file system's errors into ours."""
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                message = f"{self.root} is full ({error.strerror}): {MAKE_ROOM}"
                raise WeightsError(Reason.VOLUME_FULL, message) from None
            message = f"cannot use {self.root} ({error}): make it a folder that user {os.getuid()} can write to"
            raise WeightsError(Reason.STORE_NOT_WRITABLE, message) from None

    def _ref(self, request: ModelRequest, server: str | None) -> Path:
        """Two servers may have different models under one name. A resolved revision tells them apart by itself."""
        asked = request.revision or ""
        return self.root / ".refs" / store_folder(request, asked if server is None else f"{asked}\0{server}")
