"""Takes a changed live config into use, or keeps the last good one and says why."""

import asyncio
from collections.abc import Callable

from pydantic import ValidationError

from textgen_runtime.constraints.types import ConstraintError
from textgen_runtime.protocol.pod import LiveConfig, digest
from textgen_runtime.server import log
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.generation.presets import Presets

POLL_SECONDS = 0.5
_RETRY_SECONDS = 30  # a constraint may have been refused only because the machine was too busy to parse it in time

Source = Callable[[], str]
"""Returns the config's text, or raises OSError or ValueError."""


class Reloader:
    def __init__(self, source: Source, pipeline: Pipeline) -> None:
        self._source = source
        self._pipeline = pipeline
        self._retry_at = 0.0
        self.in_use: str | None = None
        self.rejected: str | None = None
        self.rejection: str | None = None
        self.changed = asyncio.Event()

    async def refresh(self) -> None:
        now = asyncio.get_running_loop().time()
        name = None
        try:
            text = self._source()
            name = digest(text)
            if name == self.rejected and now < self._retry_at:
                return
            if name != self.in_use:
                await self._use(LiveConfig.model_validate_json(text))
                self.in_use = name
                self.changed.set()
                log.event("config loaded", digest=name)
            self.rejected = self.rejection = None
        except (OSError, ValueError) as problem:
            rejection = _explained(problem)
            if rejection != self.rejection:
                log.event("config rejected", digest=name, cause=rejection)
            self.rejected, self.rejection, self._retry_at = name, rejection, now + _RETRY_SECONDS

    async def _use(self, live: LiveConfig) -> None:
        presets = Presets(live.generation)
        layers = {"generation.defaults": presets.defaults} | {
            f"preset {name}": each for name, each in presets.named.items()
        }
        for where, settings in layers.items():
            if settings.constraint:
                try:
                    await self._pipeline.constraints.lower(settings.constraint)
                except ConstraintError as error:
                    raise ValueError(f"the constraint of {where}: {error}") from None
        self._pipeline.configure(live, presets)


def _explained(problem: Exception) -> str:
    if isinstance(problem, ValidationError):  # its own text quotes the input, which may be a prompt
        return "; ".join(
            f"{'.'.join(map(str, each['loc'])) or 'config'}: {each['msg']}" for each in problem.errors()[:5]
        )
    return str(problem)
