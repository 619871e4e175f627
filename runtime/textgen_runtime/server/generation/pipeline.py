"""The one way from a Request to a Reply. Every route and the warmup come through here."""

import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from textgen_crds.serving import Limits
from textgen_runtime.constraints.service import Constraints
from textgen_runtime.constraints.types import Busy
from textgen_runtime.http import budget
from textgen_runtime.http.errors import ApiError, overloaded
from textgen_runtime.protocol.pod import LiveConfig, ServerConfig
from textgen_runtime.server.admission import Admission
from textgen_runtime.server.concurrency import gather
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.generation import description, retry, scores
from textgen_runtime.server.generation.context import fit
from textgen_runtime.server.generation.contract import ParsedCalls, Violation
from textgen_runtime.server.generation.draft import Draft
from textgen_runtime.server.generation.job import Job, prepare
from textgen_runtime.server.generation.presets import Presets, preset_in
from textgen_runtime.server.generation.shortening import Shortener
from textgen_runtime.server.record import Attempt, Record
from textgen_runtime.server.reply import Choice, Listener, Reply, Usage
from textgen_runtime.server.request import Request


class Pipeline:
    def __init__(self, config: ServerConfig, engine: Engine, constraints: Constraints) -> None:
        self.config = config
        self.engine = engine
        self.constraints = constraints
        self.admission = Admission(Limits())
        self._model: Model | None = None
        self.configure(LiveConfig())

    def configure(self, live: LiveConfig) -> None:
        """Takes the settings that decide what is generated. The limits are admission's."""
        self.presets, self._guided = Presets(live.generation), live.guided

    def under(self, live: LiveConfig) -> "Pipeline":
        """A pipeline to the same engine with other settings, which does not queue behind this one's callers."""
        other = Pipeline(self.config, self.engine, self.constraints)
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
            raise ApiError("not_ready", "the engine is not running: try again shortly", headers={"retry-after": "5"})
        return self._model

    @property
    def context_length(self) -> int | None:
        """None too while no model is open."""
        return self._model.context_length if self._model else None

    @asynccontextmanager
    async def admitted(self, record: Record | None = None) -> AsyncIterator[Engine]:
        """The engine, for work that generates nothing. Give the record if the work runs the model."""
        arrived = time.monotonic()
        async with self.admission:
            if record:
                record.queue_seconds, record.ran_model = time.monotonic() - arrived, True
            _ = self.model  # raises if the engine went away during the wait
            yield self.engine

    def preset_for(self, model: str | None, asked: str | None) -> str | None:
        in_name = preset_in(model, self.config.served_name)
        return in_name if asked is None else asked

    async def prepare(self, request: Request, record: Record) -> Job:
        self.admission.screen()
        name = self.preset_for(request.model, request.preset)
        preset = self.presets.layer(name)
        record.preset = name or ""
        job = await prepare(request, preset, self.presets.defaults, self.model, self.constraints, record)
        if lowered := job.calls[0].lowered:  # which a short schema can make large
            account = budget.current.get()
            account.take(2 * len(lowered.text))
            account.copy_size += len(lowered.text)
        return job

    async def run(self, request: Request, record: Record, listener: Listener | None = None) -> Reply:
        job = await self.prepare(request, record)
        if isinstance(job.contract, ParsedCalls) and self.config.tool_parser is False:
            remedy = 'set engine.toolParser, or send tool_choice "required" or a tool\'s name'
            raise ApiError("unsupported_parameter", f'tool_choice "auto" needs a tool parser: {remedy}', "tool_choice")

        if record.trace:
            record.trace.describe(job.calls[0].settings, request.n)
        if listener is None and "logprobs" in request.extras:
            budget.current.get().keeps_streams = True

        arrived = time.monotonic()
        async with self.admission:
            record.queue_seconds = time.monotonic() - arrived
            calls = [await self._fitted(*each, record) for each in zip(job.calls, job.descriptions, strict=True)]
            if listener:
                listener.admitted()
            try:
                choices = await self._choices(job, calls, request.n, record, listener)
            except Busy as error:  # no fault of the answer, and another attempt would only add to the load
                raise overloaded(str(error)) from None
        record.usage = _total(choices, request.n)
        return Reply(choices, record.usage)

    async def _fitted(self, call: EngineCall, note: str | None, record: Record) -> EngineCall:
        """The call within the context, with the description of its constraint if that fits too."""
        fitted, dropped = await fit(call, self.engine, self.model.context_length)
        if dropped:
            record.truncated = dropped
        if note is None:
            return fitted
        if described := await description.added(note, fitted, call.settings, self.engine, self.model):
            return described
        record.notify("the context has no room to describe the constraint to the model")
        return fitted

    async def _choices(
        self, job: Job, calls: list[EngineCall], n: int, record: Record, listener: Listener | None
    ) -> list[Choice]:
        """Each choice is a request of its own to the engine, so that each can be checked and retried alone."""
        if job.scored:
            return await self._scored(job, job.scored, calls, n, record, listener)

        def choice(index: int) -> Awaitable[Choice]:
            return self._choice(job, retry.reseeded(calls[index // n], index % n), index, record, listener)

        return await gather(choice, range(len(calls) * n))

    async def _scored(
        self, job: Job, among: list[str], calls: list[EngineCall], n: int, record: Record, listener: Listener | None
    ) -> list[Choice]:
        choices: list[Choice] = []
        for call in calls:
            with Attempt(record, len(choices), 1) as attempt:
                best = await scores.likeliest(self.engine, self.model, call, among, spaced=job.spaced)
                attempt.usage = best.usage
                attempt.keep(best)
            choices += [best] * n
        if listener:
            for index, choice in enumerate(choices):
                _finish(listener, index, choice, "")
        return choices

    async def _choice(
        self, job: Job, first: EngineCall, index: int, record: Record, listener: Listener | None
    ) -> Choice:
        guided = self._guided
        call, number = first, 1
        while True:
            with Attempt(record, index, number) as attempt:
                draft = Draft(job, call, index, self.constraints)
                unchecked = await draft.write(self.engine, listener)
                attempt.usage = unchecked.usage
                at_limit = unchecked.finish_reason == "length" and not draft.looped
                if at_limit and job.finishes_at_limit and job.contract.constraint:
                    shortener = Shortener(self.engine, self.model, self.constraints, job.contract.constraint, call)
                    unchecked = await shortener.finish(unchecked, draft.passed)
                try:
                    choice = await job.contract.settle(unchecked, self.constraints)
                    attempt.keep(choice)
                    if listener:
                        _finish(listener, index, choice, draft.sent)
                    record.shortened += choice.shortened
                    return choice
                except Violation as violation:
                    record.violations += 1
                    if number == guided.max_attempts or draft.spoke:  # what was streamed cannot be taken back
                        tries = "the reply" if number == 1 else f"the last of {number} attempts"
                        raise ApiError("constraint_violation", f"{tries} failed its check: {violation}") from None
                    number += 1
                    call = retry.resampled(first, number, guided.retry_temperature)
                    call = retry.with_feedback(
                        call, unchecked, str(violation), job.context_length, self.model.control_tokens
                    )


def _finish(listener: Listener, index: int, choice: Choice, sent: str) -> None:
    if not choice.text.startswith(sent):
        raise Violation("the text that was streamed is not the answer that was checked")
    if rest := choice.text[len(sent) :]:
        listener.piece(index, rest, "", None)
    listener.finish(index, choice)
    listener.flush()


def _total(choices: list[Choice], n: int) -> Usage:
    if len(choices) == 1:
        return choices[0].usage
    return Usage(
        prompt_tokens=sum(choice.usage.prompt_tokens for choice in choices[::n]),
        completion_tokens=sum(choice.usage.completion_tokens for choice in choices),
        cached_tokens=sum(choice.usage.cached_tokens for choice in choices[::n]),
        reasoning_tokens=sum(choice.usage.reasoning_tokens for choice in choices),
    )
