"""The one way from a Request to a Reply. Every route and the warmup come through here."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from textgen_crds.serving import Limits
from textgen_runtime.constraints.service import Constraints
from textgen_runtime.constraints.types import Busy
from textgen_runtime.http import budget
from textgen_runtime.http.errors import ApiError, not_ready, overloaded
from textgen_runtime.protocol.pod import LiveConfig, ServerConfig
from textgen_runtime.server.admission import Admission
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.generation.adapters import Adapters
from textgen_runtime.server.generation.job import Job, prepare
from textgen_runtime.server.generation.presets import Presets, parts_of
from textgen_runtime.server.generation.writer import Writer
from textgen_runtime.server.record import Record
from textgen_runtime.server.reply import Choice, Listener, Reply, Usage
from textgen_runtime.server.request import Request


class Pipeline:
    def __init__(self, config: ServerConfig, engine: Engine, constraints: Constraints) -> None:
        self.config = config
        self.engine = engine
        self.constraints = constraints
        self.admission = Admission(Limits())
        self._model: Model | None = None
        self.adapters = Adapters(LiveConfig(), {})
        self.configure(LiveConfig())

    def configure(self, live: LiveConfig) -> None:
        """Takes the settings that decide what is generated. The limits are admission's."""
        self.presets, self._guided = Presets(live.generation), live.guided
        self.adapters = Adapters(live, self.adapters.weights)

    def under(self, live: LiveConfig) -> "Pipeline":
        """A pipeline to the same engine with other settings, which does not queue behind this one's callers."""
        other = Pipeline(self.config, self.engine, self.constraints)
        other.adapters = self.adapters
        other.configure(live)
        other._model = self._model
        return other

    def open(self, model: Model) -> None:
        self._model = model

    def shut(self, error: ApiError) -> None:
        """End what is at the engine with this error. What waits for a slot then finds the pipeline not ready."""
        self._model = None
        self.engine.abort(error)

    @property
    def model(self) -> Model:
        if self._model is None:
            raise not_ready("the engine is not running: try again shortly")
        return self._model

    @property
    def context_length(self) -> int | None:
        """None too while no model is open."""
        return self._model.context_length if self._model else None

    @asynccontextmanager
    async def admitted(self, record: Record | None = None, adapter: str = "") -> AsyncIterator[Engine]:
        """The engine, for work that generates nothing. Give the record if the work runs the model."""
        arrived = time.monotonic()
        async with self.admission:
            if record:
                record.queue_seconds, record.ran_model = time.monotonic() - arrived, True
            _ = self.model  # raises if the engine went away during the wait
            weights = self.adapters.required(adapter) if adapter else None
            try:
                yield weights.take(self.engine) if weights else self.engine
            finally:
                if weights:
                    weights.release()

    def preset_for(self, model: str | None, asked: str | None) -> str | None:
        return self._chosen(model, asked)[1]

    def _chosen(self, model: str | None, preset: str | None) -> tuple[str | None, str | None]:
        """Returns the adapter and the preset that a request names. Raises ApiError unless that adapter is warm."""
        adapter = None
        if model and model != self.config.served_name:
            adapter, in_name = parts_of(model, self.config.served_name, self.adapters.pins)
            preset = in_name if preset is None else preset
        return self.adapters.chosen(adapter, preset) if adapter or preset else None, preset

    async def prepare(self, request: Request, record: Record) -> Job:
        self.admission.screen()
        # Reading a large body, preparing it and sending it on each take a turn.
        account = budget.current.get()
        await account.pace(account.copy_size)
        # Nothing waits between reading the preset and the defaults, so both are of the same settings.
        adapter, name = self._chosen(request.model, request.preset)
        preset = self.presets.layer(name)
        record.preset, record.adapter = name or "", adapter or ""
        job = await prepare(request, preset, self.presets.defaults, self.model, self.constraints, record)
        await account.pace(account.copy_size)
        if lowered := job.calls[0].lowered:  # which a short schema can make large
            account.take(2 * len(lowered.text))
            account.copy_size += len(lowered.text)
        return job

    async def run(self, request: Request, record: Record, listener: Listener | None = None) -> Reply:
        job = await self.prepare(request, record)
        if record.trace:
            record.trace.describe(job.calls[0].settings, request.n)
        if listener is None and "logprobs" in request.extras:
            budget.current.get().keeps_streams = True

        # All choices and attempts get the same weights, even if the adapter is replaced meanwhile.
        weights = self.adapters.required(record.adapter) if record.adapter else None
        engine = weights.take(self.engine) if weights else self.engine
        arrived = time.monotonic()
        try:
            async with self.admission:
                record.queue_seconds = time.monotonic() - arrived
                writer = Writer(job, engine, self.model, self.constraints, self._guided, record, listener)
                choices = await writer.choices(request.n)
        except Busy as error:  # no fault of the answer, and another attempt would only add to the load
            raise overloaded(str(error)) from None
        finally:
            if weights:
                weights.release()
        record.usage = _total(choices, request.n)
        return Reply(choices, record.usage)


def _total(choices: list[Choice], n: int) -> Usage:
    if len(choices) == 1:
        return choices[0].usage
    return Usage(
        prompt_tokens=sum(choice.usage.prompt_tokens for choice in choices[::n]),
        completion_tokens=sum(choice.usage.completion_tokens for choice in choices),
        cached_tokens=sum(choice.usage.cached_tokens for choice in choices[::n]),
        reasoning_tokens=sum(choice.usage.reasoning_tokens for choice in choices),
    )
