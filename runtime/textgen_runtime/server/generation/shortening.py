"""`on_limit: "finish"`: brings a JSON answer that the token limit cut to a valid end within that limit.

The answer is first generated as any other, so one that fits is never touched. A cut one is taken back to the last place
from which its ending fits. From there we write punctuation and keys, and the model writes each value that is still
required, under what is left of the grammar.
"""

import time
from dataclasses import dataclass

from msgspec import structs

from textgen_runtime.constraints.service import Constraints
from textgen_runtime.constraints.types import Constraint, Cut, Kind, Loss
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.generation import context, turn
from textgen_runtime.server.record import Record
from textgen_runtime.server.reply import Choice, Usage

_TOKENS_TO_A_VALUE = (8, 3, 1)  # what is set aside for each value that is still to come: the most that can be had
_TRIES = 5
_SPARE_TOKENS = 16
_PAUSE_SECONDS = 0.05


class Holdback:
    """Says how much of a streamed answer may be sent: only what its ending will not need to take back."""

    def __init__(self, checker: Constraints, constraint: Constraint, call: EngineCall, context_length: int | None):
        self._checker, self._constraint, self._call, self._context_length = checker, constraint, call, context_length
        self._released = 0
        self._next = 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    async def release(self, text: str, usage: Usage) -> str:
        """What may be sent now of all the text so far, and has not been."""
        began, start = time.monotonic(), self._released
        room = _limit(self._call, usage, self._context_length) - usage.completion_tokens
        for cut in reversed(await self._checker.cuts(self._constraint, text, start)):
            at_most = len(cut.outline.encode()) + cut.characters + _TOKENS_TO_A_VALUE[0] * (cut.values + 1)
            if cut.loss is Loss.LATER_VALUES and at_most <= room:
                self._released = cut.at
                break
        now = time.monotonic()
        self._next = now + max(_PAUSE_SECONDS, 5 * (now - began))  # each look reads the whole text
        return text[start : self._released]


@dataclass(frozen=True, slots=True)
class Shortener:
    engine: Engine
    model: Model
    checker: Constraints
    constraint: Constraint
    call: EngineCall
    record: Record

    async def finish(self, draft: Choice, sent: int) -> Choice:
        """The draft with an ending that has passed the check, or else as it is. Its first `sent` characters stay."""
        reasoning = draft.reasoning if draft.reasoning or self.model.awaits_thinking else None
        prompt = None  # tokens cannot stand for an image
        if not self.call.has_images:
            prompt = await turn.before_answer(self.engine, self.model, self.call, reasoning)
        thought = max(draft.usage.completion_tokens - await self._size(draft.text), 0) if draft.reasoning else 0
        budget = _limit(self.call, draft.usage, self.model.context_length) - thought
        if window := context.window(self.call.settings, self.model.context_length):
            budget = min(budget, window - (len(prompt) if prompt else draft.usage.prompt_tokens + thought))
        text, spare = draft.text, 0
        for tries_left in reversed(range(_TRIES + 1)):
            cuts = await self._cuts(text, sent)
            if tries_left:
                first = await self._last_cut(text, cuts, budget - spare)
            else:  # It may run on in the same value however much room it has, as under a pattern that it cannot meet.
                first = await self._last_cut(text, _least_asked(cuts), budget)
            ended = await self._ended(prompt, text, first, budget)
            if ended is None:  # the model's values needed more room
                spare = 3 * spare or _SPARE_TOKENS
            elif await self.checker.check(self.constraint, ended):  # it had written what only the check refuses
                text = text[: sent + (len(text) - sent) // 2 + 1]
            else:
                usage = structs.replace(draft.usage, completion_tokens=thought + await self._size(ended))
                return structs.replace(
                    draft, text=ended, finish_reason="stop", usage=usage, shortened=ended != draft.text
                )
        return draft

    async def _ended(self, prompt: list[int] | None, text: str, cut: Cut | None, budget: int) -> str | None:
        while cut:
            room = budget - await self._size(text[: cut.at] + cut.outline)
            text = text[: cut.at] + cut.punctuation
            if not cut.values:
                return text
            grammar = await self.checker.grammar_after(self.constraint, text)
            tokens = await turn.of_text(self.engine, self.model, text)
            # The outline holds a value's own quotes, and a number is whole only once the next token is there.
            limit = min(room + _TOKENS_TO_A_VALUE[0], budget - len(tokens))
            if grammar is None or limit < 1:
                return None
            settings = structs.replace(self.call.settings, max_tokens=limit)
            if prompt is None:
                call = turn.continuing(self.call, self.model, text)
            else:
                call = EngineCall(prompt + tokens, extras=turn.passed_on(self.call, "logit_bias"))
            more = await self._generated(structs.replace(call, settings=settings, lowered=grammar))
            text, since = text + more, len(text) + 1
            cut = await self._last_cut(text, await self._cuts(text, since), budget)
        return None

    async def _generated(self, call: EngineCall) -> str:
        chunk = await self.engine.generate(call)
        if chunk.usage:
            self.record.spend(chunk.usage.usage())
        if not chunk.choices:
            return ""
        if said := chunk.choices[0].message:  # a reasoning parser may file it under reasoning
            return said.content or said.reasoning or said.reasoning_content or ""
        return chunk.choices[0].text or ""

    async def _cuts(self, text: str, since: int) -> list[Cut]:
        cuts = await self.checker.cuts(self.constraint, text, since)
        if self.constraint.kind is Kind.SCHEMA:
            return cuts
        # A tool may do harm with none of the arguments that were meant.
        return [cut for cut in cuts if not (cut.loss is Loss.ALL_MEMBERS and cut.punctuation.startswith("}"))]

    async def _last_cut(self, text: str, cuts: list[Cut], budget: int) -> Cut | None:
        """Of the cuts whose ending fits, the last of the least harmful kind."""
        for loss in Loss:
            for allowance in _TOKENS_TO_A_VALUE:
                if cut := await self._last_fitting(text, [cut for cut in cuts if cut.loss is loss], budget, allowance):
                    return cut
        return None

    async def _last_fitting(self, text: str, cuts: list[Cut], budget: int, allowance: int) -> Cut | None:
        """By halving: the shortest whole answer only grows with what is kept of it."""
        found, low, high = None, 0, len(cuts)
        while low < high:
            cut = cuts[middle := (low + high) // 2]
            if await self._size(text[: cut.at] + cut.outline) + cut.characters + allowance * cut.values <= budget:
                found, low = cut, middle + 1
            else:
                high = middle
        return found

    async def _size(self, text: str) -> int:
        return len(await turn.of_text(self.engine, self.model, text))


def _least_asked(cuts: list[Cut]) -> list[Cut]:
    """The cuts after which the model has the least to write."""
    least = min(((cut.characters, cut.values) for cut in cuts), default=None)
    return [cut for cut in cuts if (cut.characters, cut.values) == least]


def _limit(call: EngineCall, usage: Usage, context_length: int | None) -> int:
    """The most tokens that the reply may have."""
    window = context.window(call.settings, context_length)
    limits = (call.settings.max_tokens, window and window - usage.prompt_tokens)
    return min((limit for limit in limits if limit), default=usage.completion_tokens)
