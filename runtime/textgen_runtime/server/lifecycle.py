"""The model's state: wait for the engine, warm it, watch it, and begin again when it is gone."""

import asyncio
import contextlib

from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.pod import CONFIG_REJECTED, ENGINE_HUNG, Problem, State
from textgen_runtime.server import log
from textgen_runtime.server.adapter_keeper import AdapterKeeper
from textgen_runtime.server.claim_files import ClaimFiles
from textgen_runtime.server.concurrency import first
from textgen_runtime.server.engine.model import WrongEngine, discover
from textgen_runtime.server.engine.watchdog import Health, Watchdog
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.live import Reloader
from textgen_runtime.server.warmup import WarmupError, warm_engine

_FIRST_RETRY_SECONDS = 2
_LAST_RETRY_SECONDS = 120


class Lifecycle:
    def __init__(self, pipeline: Pipeline, reloader: Reloader) -> None:
        self._pipeline = pipeline
        self._reloader = reloader
        self._watchdog = Watchdog(pipeline.engine, pipeline.config.hang_seconds, pipeline.config.task)
        self._claim_files = ClaimFiles(pipeline.config.weights_dir)
        self.adapters = AdapterKeeper(pipeline)
        self._state = State.STARTING
        self._draining = False
        self._drained = False
        self._changed = asyncio.Event()
        self._expected, self._given_up = asyncio.Event(), asyncio.Event()
        self.expect_engine()
        self.problem: Problem | None = None
        self.engine_started = False
        self.hung = False

    @property
    def state(self) -> State:
        return State.DRAINING if self._draining else self._state

    @property
    def engine_alive(self) -> bool:
        """The kubelet asks only once the engine has started, so silence counts even if we have never heard it."""
        return not self.hung and not self._watchdog.long_silent

    def refusal(self) -> str | None:
        if self._state is State.READY:
            return None
        return f"the model is not ready: {self.problem.reason if self.problem else self._state}"

    def begin_draining(self) -> None:
        self._draining = True
        self._announce()

    def end_draining(self) -> None:
        self._drained = True
        self._announce()

    def give_up_engine(self, error: ApiError) -> None:
        """Ends its requests and turns unready, for an engine that is about to be stopped and may not look it yet."""
        self._pipeline.shut(error)
        self._expected.clear()
        self._given_up.set()

    def expect_engine(self) -> None:
        """Looks for an engine again after `give_up_engine`."""
        self._given_up.clear()
        self._expected.set()

    async def changed(self) -> None:
        await self._changed.wait()

    async def until_engine_released(self) -> None:
        """An engine that is not serving holds no request worth waiting for."""
        while self._state is State.READY and not self._drained:
            await self.changed()

    async def run(self) -> None:
        while True:
            await self._expected.wait()
            await self._watchdog.until_up()
            self.engine_started = True
            health = await first(self._until_given_up(), self._watchdog.until_down(), self._serve())
            self.engine_started = False
            self._reloader.engine_lost()
            self.adapters.engine_lost()
            if health is Health.GONE:
                self._pipeline.shut(ApiError("engine_error", "the engine has stopped"))
            elif health is not Health.RESTARTED:
                await self._wait_out_hang()
            self._enter(State.STARTING)

    async def _until_given_up(self) -> Health:
        await self._given_up.wait()
        return Health.GONE

    async def _wait_out_hang(self) -> None:
        cause = "the engine has stopped making progress"
        self._pipeline.shut(ApiError("engine_error", cause))
        self.hung = True
        seconds = self._pipeline.config.hang_seconds
        remedy = f"if one step of this model can take over {seconds:g} seconds, raise engine.hangSeconds"
        self._enter(State.FAILED, Problem(reason=ENGINE_HUNG, message=f"{cause}; {remedy}"))
        await self._watchdog.until_revived()
        self.hung = False

    async def _serve(self) -> Health:
        """Warms the engine and is ready, until the engine stalls or turns out to be a new one."""
        delay = _FIRST_RETRY_SECONDS
        if changed := await asyncio.to_thread(self._claim_files.problem):
            self._enter(State.FAILED, changed)
            await asyncio.Future()  # until this engine ends: putting the files back does not unload them
        self._enter(State.WARMING)
        while problem := await self._warm():
            self._enter(State.FAILED, problem)
            if problem.reason == "WarmupTimedOut" and not await self._watchdog.works():
                return Health.UNWELL
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._reloader.changed.wait(), delay)
            delay = min(2 * delay, _LAST_RETRY_SECONDS)
        return await first(self._be_ready(), self.adapters.keep())

    async def _be_ready(self) -> Health:
        await self.adapters.until_settled()
        if not self._pipeline.config.engine_is_ours:  # Someone else's address may be several engines, counting apart.
            self._enter(State.READY)
            return await first(self._watchdog.until_stalled(), self._reloader.try_changes())
        counted = await self._watchdog.tokens_counted() or 0
        self._enter(State.READY)
        return await first(
            self._watchdog.until_stalled(), self._watchdog.until_restarted(counted), self._reloader.try_changes()
        )

    async def _warm(self) -> Problem | None:
        pipeline, warmup = self._pipeline, self._pipeline.config.warmup
        self._reloader.changed.clear()
        if not self._reloader.has_settings:
            return Problem(reason=CONFIG_REJECTED, message=self._reloader.rejection or "")
        try:
            async with asyncio.timeout(warmup.timeout_seconds):
                pipeline.open(await discover(pipeline.engine, pipeline.config))
                if warmup.builtin:
                    await warm_engine(pipeline)
                await self._reloader.warm()
        except TimeoutError:
            cause = f"warmup took longer than {warmup.timeout_seconds} seconds: raise warmup.timeoutSeconds"
            return Problem(reason="WarmupTimedOut", message=cause)
        except WrongEngine as error:
            return Problem(reason="WrongEngine", message=str(error))
        except ApiError as error:
            return Problem(reason="WarmupFailed", message=f"the first request failed: {error.message}")
        except WarmupError as error:
            return error.problem
        return None

    def _enter(self, state: State, problem: Problem | None = None) -> None:
        if (state, problem) != (self._state, self.problem):
            self._state, self.problem = state, problem
            self._announce()

    def _announce(self) -> None:
        log.event("state", state=self.state, reason=self.problem and self.problem.reason)
        self._changed.set()
        self._changed = asyncio.Event()
