"""Follows the live config: its limits apply at once, and its generation settings once they have passed the probes."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from pydantic import ValidationError

from textgen_runtime.protocol.pod import CONFIG_REJECTED, PROBE_FAILED, LiveConfig, digest
from textgen_runtime.server import log, warmup
from textgen_runtime.server.concurrency import first
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.warmup import BadSettings, WarmupError

POLL_SECONDS = 0.5
_FIRST_RETRY_SECONDS = 1.0
_LAST_RETRY_SECONDS = 120.0
_LOSSES_TO_BLAME_SETTINGS = 2

Source = Callable[[], str]
"""Returns the config's text, or raises OSError or ValueError."""


@dataclass(slots=True)
class _File:
    """One text of a live config, and what has come of trying it."""

    digest: str | None = None
    """None if it could not be read."""
    live: LiveConfig | None = None
    """None if it could not be parsed."""
    rejection: str | None = None
    backoff: float = 0
    """Seconds to wait before the next trial. Above 0 only if the last one came to no verdict."""
    unanswered: bool = False
    """A trial on the present engine process came to no verdict."""
    engines_lost: int = 0

    def generates_like(self, other: "_File") -> bool:
        ours, theirs = (each.live and each.live.model_dump(include={"generation", "guided"}) for each in (self, other))
        return ours is not None and ours == theirs


class Reloader:
    def __init__(self, source: Source, last_good: Source | None, pipeline: Pipeline) -> None:
        self._source = source
        self._last_good_source = last_good
        self._pipeline = pipeline
        self._file = self._last_good = _File()
        self._passed: _File | None = None
        self._limited_by: LiveConfig | None = None
        self.changed = asyncio.Event()

    @property
    def in_use(self) -> str | None:
        """The digest of the settings that passed here, or until any have, of those that warmup is to try."""
        if self._passed:
            return self._passed.digest
        return None if self.rejection else self._file.digest

    @property
    def rejected(self) -> str | None:
        return self._file.digest if self.rejection else None

    @property
    def rejection(self) -> str | None:
        return self._file.rejection

    @property
    def has_settings(self) -> bool:
        return bool(self._candidates())

    @property
    def closed(self) -> bool:
        return self._limited_by is not None and self._limited_by.closed

    @property
    def cors_origins(self) -> list[str]:
        return self._limited_by.cors_origins if self._limited_by else []

    async def start(self) -> None:
        """Reads the config, and rejects a malformed constraint now rather than after the model has loaded."""
        self.refresh()
        if live := self._file.live:
            try:
                await warmup.lower_constraints(self._pipeline.under(live))
            except BadSettings as error:
                self._reject(self._file, error)
            except WarmupError:
                pass  # too busy to tell, and warmup asks again

    def refresh(self) -> None:
        """Applies all that needs no trial."""
        if self._last_good_source and (last_good := _read(self._last_good_source, self._last_good)):
            self._last_good = last_good
            self.changed.set()
        if file := _read(self._source, self._file):
            if file.rejection:
                log.event("config rejected", digest=file.digest, cause=file.rejection)
            elif file.generates_like(self._file):
                file.rejection = self._file.rejection
            self._file = file
            self.changed.set()
            if self._passed and file.generates_like(self._passed):
                self._take(file)
        live = self._file.live or self._limited_by or self._last_good.live
        if live and live is not self._limited_by:
            self._limited_by = live
            self._pipeline.admission.resize(live.limits)

    async def warm(self) -> None:
        """Takes the first to pass of the settings in use, the live ones and the last good ones. Raises WarmupError."""
        failures: list[tuple[_File, BadSettings]] = []
        for file, live in self._candidates():
            if any(file.generates_like(failed) for failed, _ in failures):
                continue
            try:
                await self._try(file, live)
            except BadSettings as error:
                failures.append((file, error))
                if error.problem.reason == CONFIG_REJECTED:
                    self._reject(file, error)
                continue
            # Only now is it known that the fault was in those settings, and not in the model.
            for failed, failure in failures:
                if self._file.generates_like(failed):
                    self._reject(self._file, failure)
            self._take(file)
            return
        raise failures[0][1] if failures else WarmupError(CONFIG_REJECTED, self.rejection or "")

    def engine_lost(self) -> None:
        """Settings that keep taking the engine with them are rejected, if there are others to go on with."""
        file = self._file
        if not file.unanswered or file is self._passed:
            return
        file.unanswered = False
        file.engines_lost += 1
        if file.engines_lost >= _LOSSES_TO_BLAME_SETTINGS and (self._passed or self._last_good.live):
            cause = f"the engine died or hung in {file.engines_lost} trials of these generation and guided settings"
            self._reject(file, BadSettings(CONFIG_REJECTED, cause))

    async def try_changes(self) -> NoReturn:
        """Puts each new text on trial, for as long as the engine is warm."""
        while True:
            self.changed.clear()
            file = self._file
            if file.live and not file.rejection and file is not self._passed:
                await first(self._trial(file, file.live), self.changed.wait())
            else:
                await self.changed.wait()

    def _candidates(self) -> list[tuple[_File, LiveConfig]]:
        files = [self._file, self._last_good]
        if self._file.backoff:  # it may be what made the engine crash or run out of time
            files.reverse()
        return [(file, file.live) for file in (self._passed, *files) if file and file.live and not file.rejection]

    async def _trial(self, file: _File, live: LiveConfig) -> None:
        await asyncio.sleep(file.backoff)
        try:
            async with asyncio.timeout(self._pipeline.config.warmup.timeout_seconds):
                await self._try(file, live)
        except BadSettings as error:
            self._reject(file, error)
        except WarmupError as error:
            log.event("config trial postponed", digest=file.digest, cause=error.summary)
        except TimeoutError:
            log.event("config trial postponed", digest=file.digest, cause="it took longer than warmup.timeoutSeconds")
        except Exception as error:  # every replica reads this text, so it must not be able to end them all
            log.bug(error, digest=file.digest)
        else:
            if file is self._file:
                self._take(file)

    async def _try(self, file: _File, live: LiveConfig) -> None:
        # Set beforehand, because an engine that dies cancels the trial.
        file.backoff = min(2 * file.backoff or _FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS)
        file.unanswered = True
        try:
            await warmup.check_settings(self._pipeline, live)
        except BadSettings:
            file.backoff, file.unanswered = 0, False
            raise
        file.backoff, file.unanswered = 0, False

    def _take(self, file: _File) -> None:
        if self._file.generates_like(file):
            file = self._file  # whose limits are the ones that apply
        if file.live and file is not self._passed:
            self._pipeline.configure(file.live)
            self._passed, file.rejection = file, None
            log.event("config loaded", digest=file.digest)

    def _reject(self, file: _File, error: BadSettings) -> None:
        probed = "under these generation and guided settings, one of warmup.probes fails: "
        opening = probed if error.problem.reason == PROBE_FAILED else ""
        file.rejection = opening + error.problem.message
        log.event("config rejected", digest=file.digest, cause=opening + error.summary)


def _read(source: Source, known: _File) -> _File | None:
    """What the source holds now, or None if that is still `known`."""
    name = None
    try:
        text = source()
        name = digest(text)
        return None if name == known.digest else _File(name, LiveConfig.model_validate_json(text))
    except (OSError, ValueError) as problem:
        unusable = _File(name, rejection=explained(problem))
        return None if unusable == known else unusable


def explained(problem: Exception) -> str:
    if isinstance(problem, ValidationError):  # its own text quotes the input, which may be a prompt
        return "; ".join(
            f"{'.'.join(map(str, each['loc'])) or 'config'}: {each['msg']}" for each in problem.errors()[:5]
        )
    return str(problem)
