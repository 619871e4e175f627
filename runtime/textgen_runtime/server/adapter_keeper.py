"""Keeps the engine's adapters in step with the live config: loads and warms what was delivered, unloads the rest."""

import asyncio
import contextlib
import fcntl
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.adapters import AdapterReport, Delivery, PinnedAdapter
from textgen_runtime.protocol.pod import CONFIG_REJECTED, PROBE_FAILED
from textgen_runtime.protocol.weights import Failure
from textgen_runtime.server import log
from textgen_runtime.server.engine import adapters as at_engine
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.generation.adapters import Weights
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.request import ONE_TOKEN
from textgen_runtime.server.warmup import WarmupError
from textgen_runtime.server.warmup.adapter import warm_adapter

POLL_SECONDS = 0.25
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 5.0, 600.0
_START_SECONDS = 120  # for which an adapter that is still on its way keeps a warm model from its callers
_SUSPECT_SECONDS = 10  # A dying engine may first answer with an error.
_LONGEST_MESSAGE = 600  # so that all of them fit in /status
_MAY_QUOTE_A_REPLY = (PROBE_FAILED, "WarmupFailed", CONFIG_REJECTED)  # or a prompt, which no log may hold
_SIGN_OF_LIFE = EngineCall("Hi", ONE_TOKEN)


@dataclass(slots=True)
class _Attempts:
    """What is kept of the attempts to load one adapter."""

    under_way: bool = False
    failed_at: float = -math.inf
    backoff: float = 0
    settings: object = None
    """The generation settings of the last one. Under others, a probe may pass."""
    has_worked: bool = False
    """It is then forgiven one engine that is lost during an attempt."""
    given_up: bool = False
    lock: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


class AdapterKeeper:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._board = Path(pipeline.config.adapters_dir) if pipeline.config.adapters_dir else None
        self._weights = pipeline.adapters.weights
        self._attempts: dict[str, _Attempts] = {}
        self._stepped = asyncio.Event()
        self._last_tried: str | None = None
        self._in_engine: set[str] | None = None
        """Unknown until the engine has been asked: a front that was restarted finds its adapters there."""
        self.on_all_ranks: Callable[[str, Delivery | None], Delivery | None] = lambda _, own: own
        """In a group, it turns this pod's delivery of an id into the group's."""

    @property
    def ids(self) -> list[str]:
        """Those that are awaited, loaded, or still in use."""
        return list(self._attempts)

    def reports(self) -> list[AdapterReport]:
        adapters = self._pipeline.adapters
        return [self._report(pin.id) for pin in (*adapters.pins.values(), *adapters.fallbacks.values())]

    async def keep(self) -> NoReturn:
        """Runs for as long as one engine process is warm."""
        if not self._board:
            await asyncio.Future()
        while True:
            try:
                await self._step()
            except ApiError:  # The watchdog judges an engine that cannot be reached.
                self._in_engine = None
            self._stepped.set()
            await asyncio.sleep(POLL_SECONDS)

    async def until_settled(self) -> None:
        """Waits, within bounds, until each adapter has been warmed or has failed."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                while any(not self._report(pin.id).failure for pin in self._due()):
                    self._stepped.clear()
                    await self._stepped.wait()

    def engine_lost(self) -> None:
        """All must be loaded and warmed again, but for one that took the engine with it."""
        self._in_engine = None
        for id, attempts in self._attempts.items():
            weights = self._weights[id]
            if id == self._last_tried and (
                attempts.under_way or time.monotonic() < attempts.failed_at + _SUSPECT_SECONDS
            ):
                attempts.given_up, attempts.has_worked = not attempts.has_worked, False
                cause = "the engine died or hung while it loaded this adapter: see its log, and use other weights"
                self._fail(weights, Failure(reason="EngineLost", message=cause, permanent=True))
            if not attempts.given_up:
                weights.failure = None
            weights.warm, attempts.under_way, attempts.failed_at = False, False, -math.inf

    async def _step(self) -> None:
        if self._in_engine is None:
            self._in_engine = await at_engine.loaded_ids(self._pipeline.engine)
        await self._unload_unwanted(self._in_engine)
        adapters = self._pipeline.adapters
        for pin in self._due():
            if self._pipeline.adapters is adapters and (folder := self._delivered(pin)):
                await self._bring_up(pin, folder)

    def _due(self) -> list[PinnedAdapter]:
        """Returns those that should be warm and are not. Earlier weights are loaded only when the new ones fail."""
        adapters = self._pipeline.adapters
        cold = [pin for pin in adapters.pins.values() if not adapters.is_warm(pin)]
        failed = (pin.name for pin in cold if self._report(pin.id).failure)
        earlier = (adapters.fallbacks[name] for name in failed if name in adapters.fallbacks)
        return [*cold, *(pin for pin in earlier if not adapters.is_warm(pin))]

    def _delivered(self, pin: PinnedAdapter) -> str | None:
        """Returns its folder, if it has one and it is time for an attempt."""
        assert self._board
        weights = self._weights.setdefault(pin.id, Weights(pin.id))
        attempts = self._attempts.setdefault(pin.id, _Attempts())
        may_pass_now = (
            weights.failure
            and weights.failure.reason == PROBE_FAILED
            and attempts.settings != self._pipeline.adapters.live.generation
        )
        if attempts.given_up or (time.monotonic() < attempts.failed_at + attempts.backoff and not may_pass_now):
            return None
        delivery = self.on_all_ranks(pin.id, Delivery.read(self._board, pin.id))
        if delivery and delivery.failure:
            self._fail(weights, delivery.failure)
        return delivery.folder if delivery else None

    async def _bring_up(self, pin: PinnedAdapter, folder: str) -> None:
        weights, attempts = self._weights[pin.id], self._attempts[pin.id]
        await self._pipeline.engine.generate(_SIGN_OF_LIFE)  # so that no adapter is blamed for what came before it
        self._in_engine, self._last_tried = await at_engine.loaded_ids(self._pipeline.engine), pin.id
        attempts.under_way, attempts.settings = True, self._pipeline.adapters.live.generation
        failure = await self._attempt(pin, folder)
        attempts.under_way = False
        if failure:
            attempts.failed_at = time.monotonic()
            attempts.backoff = min(2 * attempts.backoff or _FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS)
            self._fail(weights, failure)
        else:
            attempts.failed_at, attempts.backoff, attempts.has_worked = -math.inf, 0, True
            weights.warm, weights.failure = True, None
            log.event("adapter loaded", name=pin.name, commit=pin.commit)

    async def _attempt(self, pin: PinnedAdapter, folder: str) -> Failure | None:
        assert self._in_engine is not None
        seconds = self._pipeline.config.warmup.timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                self._hold_files(pin.id)
                if pin.id not in self._in_engine:
                    self._in_engine.add(pin.id)  # A load that fails may leave something to unload.
                    await at_engine.load(self._pipeline.engine, pin.id, folder)
                await warm_adapter(self._pipeline, pin)
        except WarmupError as error:
            reason, cause = error.problem.reason, error.problem.message
        except ApiError as error:
            reason, cause = "LoadFailed", f"the engine did not load it: {error.message}"
        except TimeoutError:
            reason, cause = "WarmupTimedOut", f"it took longer than {seconds} seconds: raise warmup.timeoutSeconds"
        except Exception as error:  # Every replica loads it, so it must not be able to end them all.
            log.bug(error, adapter=pin.name)
            reason, cause = "InternalError", "a fault in textgen: see the runtime's log, and report it as a bug"
        else:
            return None
        return Failure(reason=reason, message=cause, permanent=True)

    def _hold_files(self, id: str) -> None:
        assert self._board
        lock = self._attempts[id].lock
        lock.close()
        fcntl.flock(lock.enter_context(Delivery.path(self._board, id).open("rb")), fcntl.LOCK_SH)

    async def _unload_unwanted(self, in_engine: set[str]) -> None:
        """Unloads what has failed, is no longer listed or has been replaced, once no request uses it."""
        adapters = self._pipeline.adapters
        needed = {pin.id for pin in adapters.pins.values()}
        listed = needed | {pin.id for pin in adapters.fallbacks.values()}
        needed |= {pin.id for name, pin in adapters.fallbacks.items() if not adapters.is_warm(adapters.pins[name])}
        for id in in_engine | self._weights.keys():
            weights = self._weights.get(id) or Weights(id)
            if self._pipeline.adapters is not adapters or weights.requests or (id in needed and not weights.failure):
                continue
            weights.warm = False
            if id in in_engine:
                in_engine.remove(id)
                with contextlib.suppress(ApiError):  # It may never have got as far as the engine.
                    await at_engine.unload(self._pipeline.engine, id)
                    log.event("adapter unloaded", id=id)
            if id not in listed and id in self._weights:
                del self._weights[id]
                self._attempts.pop(id).lock.close()

    def _report(self, id: str) -> AdapterReport:
        weights, attempts = self._weights.get(id), self._attempts.get(id)
        if not self._board:
            cause = "the engine was not started to take adapters: restart it"
            return AdapterReport(id=id, state="Failed", failure=Failure(reason="NoRoom", message=cause, permanent=True))
        if weights and weights.failure:
            return AdapterReport(id=id, state="Failed", failure=weights.failure)
        if weights and weights.warm:
            return AdapterReport(id=id, state="Ready")
        return AdapterReport(id=id, state="Loading" if attempts and attempts.under_way else "Fetching")

    def _fail(self, weights: Weights, failure: Failure) -> None:
        if len(message := failure.message) > _LONGEST_MESSAGE:  # It loses its middle, since the remedy comes last.
            half = _LONGEST_MESSAGE // 2
            failure = failure.model_copy(update={"message": f"{message[:half]}…{message[-half:]}"})
        if failure != weights.failure:
            weights.failure = failure
            cause = None if failure.reason in _MAY_QUOTE_A_REPLY else failure.message
            log.event("adapter failed", id=weights.id, reason=failure.reason, cause=cause)
