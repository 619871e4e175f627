"""A config that is read again while the program runs. A text that cannot be used leaves the last good one in use."""

from pathlib import Path
from typing import Generic, TypeVar

from textgen_runtime.protocol.pod import Config, digest
from textgen_runtime.server import log
from textgen_runtime.server.live import explained

ConfigT = TypeVar("ConfigT", bound=Config)


class ConfigFile(Generic[ConfigT]):
    def __init__(self, path: Path, kind: type[ConfigT]) -> None:
        """Raises OSError or ValueError, since there is no earlier text to fall back on."""
        self._path = path
        text = path.read_text(encoding="utf-8")
        self.value = kind.model_validate_json(text)
        self.digest = digest(text)
        self.rejection: str | None = None
        """Why the file's present text is not the one in use."""

    def refresh(self) -> bool:
        """Returns whether `value` has changed."""
        try:
            text = self._path.read_text(encoding="utf-8")
            if changed := digest(text) != self.digest:
                self.value, self.digest = self.value.model_validate_json(text), digest(text)
                log.event("config loaded", digest=self.digest)
        except (OSError, ValueError) as problem:
            if (cause := explained(problem)) != self.rejection:
                log.event("config rejected", cause=cause)
            self.rejection = cause
            return False
        self.rejection = None
        return changed
