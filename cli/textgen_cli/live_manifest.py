"""Follows a manifest that is edited while `textgen serve` serves it."""

from pathlib import Path

from textgen_cli.local_adapters import LocalAdapters
from textgen_crds.manifest import load
from textgen_crds.service import TextGenService
from textgen_runtime.config.resolve import resolve
from textgen_runtime.server import log
from textgen_runtime.server.front import Front

_LIVE_FIELDS = "adapters, generation, guided, limits and service.corsOrigins"


class LiveManifest:
    """Called, it returns the live config that the file now gives, as a pod reads it from its ConfigMap."""

    def __init__(self, file: Path, service: TextGenService, adapters: LocalAdapters | None) -> None:
        self.front: Front | None = None
        self._file = file
        self._adapters = adapters
        self._started_with = service
        self._seen = _stamp(file)
        self._live = resolve(service).live

    def __call__(self) -> str:
        if (stamp := _stamp(self._file)) and stamp != self._seen:
            service = load(self._file)
            self._live, self._seen = resolve(service).live, stamp
            if self._adapters:
                self._adapters.want(service.spec.adapters or [])
            elif service.spec.adapters is not None:
                log.say("The engine was started without adapters, so the first needs a restart.")
            if _needing_restart(service) != _needing_restart(self._started_with):
                log.say(f"{self._file} has changes beyond {_LIVE_FIELDS}. Those need a restart.")
        if not (self._adapters and self.front):
            return self._live.dump()
        warm = {each.id for each in self.front.lifecycle.adapters.reports() if each.state == "Ready"}
        return self._adapters.added_to(self._live, warm).dump()


def _needing_restart(service: TextGenService) -> object:
    spec = service.spec.model_dump(exclude={"adapters", "generation", "guided", "limits"})
    del spec["service"]["corsOrigins"]
    return service.metadata.name, spec


def _stamp(file: Path) -> tuple[int, int] | None:
    """None for a pipe, which can be read only once, and while an editor is replacing the file."""
    if not file.is_file():
        return None
    status = file.stat()
    return status.st_mtime_ns, status.st_size
