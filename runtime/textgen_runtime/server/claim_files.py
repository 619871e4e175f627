"""Notices that a `pvc://` model's files changed under a running pod.

The fetch step compares them with the revision when the pod starts. An engine that restarts within the pod loads
whatever is there by then, and must not serve that beside replicas that hold the old weights.
"""

import contextlib
from pathlib import Path

from textgen_runtime.protocol.pod import Problem
from textgen_runtime.protocol.weights import CLAIM_MOUNT, Reason

_LOADED = {".safetensors", ".bin", ".ckpt", ".json", ".jinja", ".model", ".tiktoken", ".txt", ".py"}


class ClaimFiles:
    def __init__(self, weights_dir: str | None) -> None:
        """A model in the store is left alone: another pod may mend its files, with the same bytes."""
        on_claim = weights_dir and Path(weights_dir).is_relative_to(CLAIM_MOUNT)
        paths = Path(weights_dir).iterdir() if weights_dir and on_claim else ()
        self._stamps = {path: _stamp(path) for path in paths if path.suffix in _LOADED}

    def problem(self) -> Problem | None:
        changed = next((path for path, stamp in self._stamps.items() if _stamp(path) != stamp), None)
        if changed is None:
            return None
        remedy = "to serve the new files on every replica, give the annotation textgen.dev/restart a new value"
        return Problem(
            reason=Reason.SOURCE_CHANGED, message=f"{changed.name} has changed since this pod began: {remedy}"
        )


def _stamp(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        stat = path.stat()
        return stat.st_size, stat.st_mtime_ns
    return None
