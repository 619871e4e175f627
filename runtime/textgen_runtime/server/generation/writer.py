"""The engine's part of a request: fits its prompts into the context, then drafts, checks and retries each choice."""

from collections.abc import Awaitable
from dataclasses import dataclass

from msgspec import structs

from textgen_crds.serving import Guided
from textgen_runtime.constraints.service import Constraints
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.concurrency import gather
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.generation import description, echo, retry, scores, tools
from textgen_runtime.server.generation.context import fit, needs_fitting
from textgen_runtime.server.generation.contract import DescribedCalls, Violation
from textgen_runtime.server.generation.draft import Draft, estimate
from textgen_runtime.server.generation.job import Job
from textgen_runtime.server.generation.shortening import Shortener
from textgen_runtime.server.record import Attempt, Record
from textgen_runtime.server.reply import Choice, Listener, Logprobs, Usage
from textgen_runtime.server.request import Settings


@dataclass(slots=True)
class Writer:
    job: Job
    engine: Engine
    model: Model
    constraints: Constraints
    guided: Guided
    record: Record
    listener: Listener | None

    async def choices(self, n: int) -> list[Choice]:
        """Each choice is a request of its own to the engine, so that each can be checked and retried alone."""
        job = self.job
        calls = []
        for asked, note in zip(job.calls, job.descriptions, strict=True):
            call = await self._fitted(asked) if needs_fitting(asked, clamps_limit=job.clamps_limit) else asked
            calls.append(call if note is None else await self._described(call, asked.settings, note))
        if self.listener:
            self.listener.admitted()
        if job.scored or job.calls[0].settings.max_tokens == 0:
            return [choice for at, call in enumerate(calls) for choice in await self._once(call, at * n, n)]
        if len(calls) == n == 1:
            return [await self._choice(calls[0], 0)]

        def choice(index: int) -> Awaitable[Choice]:
            return self._choice(retry.reseeded(calls[index // n], index % n), index)

        return await gather(choice, range(len(calls) * n))

    async def _fitted(self, call: EngineCall) -> EngineCall:
        fitted, dropped = await fit(call, self.engine, self.model)
        if dropped:
            self.record.truncated = dropped
        return fitted

    async def _described(self, fitted: EngineCall, asked: Settings, note: str) -> EngineCall:
        """Returns the call with the description of its constraint, if that fits too."""
        if described := await description.added(note, fitted, asked, self.engine, self.model):
            return described
        self.record.notify("the context has no room to describe the constraint to the model")
        return fitted

    async def _once(self, call: EngineCall, first: int, n: int) -> list[Choice]:
        """For what samples nothing, and so is the same for all `n` choices of a prompt."""
        job = self.job
        with Attempt(self.record, first, 1) as attempt:
            if job.scored:
                choice = await scores.likeliest(self.engine, self.model, call, job.scored, attempt, spaced=job.spaced)
            else:
                attempt.usage = estimate(call)  # for a caller who hangs up
                choice = await echo.alone(self.engine, call)
                attempt.usage = choice.usage
            attempt.keep(choice)
        for index in range(first, first + n):
            if self.listener and job.running_usage:
                self.listener.count(index, choice.usage)
            self._finish(index, choice, "", choice.logprobs)
        return [choice] * n

    async def _choice(self, first: EngineCall, index: int) -> Choice:
        call, number = first, 1
        failures: list[Choice] = []
        while True:
            with Attempt(self.record, index, number) as attempt:
                draft = Draft(self.job, call, index, self.constraints)
                unchecked = await self._written(draft, call, attempt)
                try:
                    choice = await self.job.contract.settle(unchecked, self.constraints)
                    attempt.keep(choice)
                    self._finish(index, choice, draft.sent)
                    self.record.shortened += choice.shortened
                    return choice
                except Violation as violation:
                    self.record.violations += 1
                    if number == self.guided.max_attempts or draft.spoke:  # what was streamed cannot be taken back
                        tries = "the reply" if number == 1 else f"the last of {number} attempts"
                        raise ApiError("constraint_violation", f"{tries} failed its check: {violation}") from None
                    number += 1
                    failures.append(unchecked)
                    call = await self._retry(first, number, failures, str(violation))

    async def _written(self, draft: Draft, call: EngineCall, attempt: Attempt) -> Choice:
        """The draft's choice, brought to an end if it was cut and should be."""
        job, refused = self.job, False
        try:
            unchecked = await draft.write(self.engine, self.listener)
        except ApiError:
            refused = not draft.begun
            raise
        finally:  # also for a caller who hangs up
            attempt.usage = Usage() if refused else draft.spent()
        at_limit = unchecked.finish_reason == "length" and not draft.looped
        if at_limit and job.finishes_at_limit and job.contract.constraint:
            shortener = Shortener(self.engine, self.model, self.constraints, job.contract.constraint, call, self.record)
            return await shortener.finish(unchecked, draft.passed)
        return unchecked

    async def _retry(self, first: EngineCall, number: int, failures: list[Choice], violation: str) -> EngineCall:
        call, contract = retry.resampled(first, number, self.guided.retry_temperature), self.job.contract
        if isinstance(contract, DescribedCalls) and call.lowered:
            call = structs.replace(call, lowered=await tools.guide(contract.calls_alone, self.constraints))
        elif contract.constraint and (
            tighter := await self.constraints.grammar_for_retry(contract.constraint, [each.text for each in failures])
        ):
            call = structs.replace(call, lowered=tighter.after_optional_space() if self.job.spaced else tighter)
        return retry.with_feedback(call, failures[-1], violation, self.job.context_length, self.model.control_tokens)

    def _finish(self, index: int, choice: Choice, sent: str, logprobs: Logprobs | None = None) -> None:
        if (listener := self.listener) is None:
            return
        if not choice.text.startswith(sent):
            raise Violation("the text that was streamed is not the answer that was checked")
        if (rest := choice.text[len(sent) :]) or logprobs:
            listener.piece(index, rest, "", logprobs)
        listener.finish(index, choice)
        listener.flush()
