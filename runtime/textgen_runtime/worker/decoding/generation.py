"""One reply in the making: from the logits of each step to the pieces that its caller gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from textgen_runtime.worker.backend import Logits
from textgen_runtime.worker.decoding.guide import Guide
from textgen_runtime.worker.decoding.sampling import (
    BAN,
    Mask,
    Sampler,
    Sampling,
    Scored,
    Scores,
    log_softmax,
    masked,
    score,
)
from textgen_runtime.worker.text.reader import Reader, Reading, ToolCall
from textgen_runtime.worker.text.tokenizer import Tokenizer

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    prompt: Sequence[int]
    max_tokens: int
    min_tokens: int = 0
    ends: frozenset[int] = frozenset()
    """The tokens that end the reply."""
    sampling: Sampling = field(default_factory=Sampling)
    reading: Reading = field(default_factory=Reading)
    guide: Guide | None = None
    logprobs: int | None = None
    """How many alternatives to report with each token's logprob."""
    score_prompt: bool = False
    stream: bool = False
    adapter: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Piece:
    """What is new since the last piece. A reply that is not streamed is a single one."""

    reasoning: str = ""
    text: str = ""
    calls: Sequence[ToolCall] = ()
    tokens: Sequence[Scored] = ()
    prompt: Sequence[Scored] = ()
    finish: FinishReason | None = None
    stop: str | None = None


class Generation:
    """Belongs to the decode loop, except that any thread may set `cancelled`."""

    def __init__(self, task: Task, tokenizer: Tokenizer, deliver: Callable[[Piece | Exception], None]) -> None:
        self.task = task
        self.tokens = list(task.prompt)
        self.cached = 0
        """How many of the tokens are in its blocks."""
        self.blocks: list[int] = []
        self.rests_until = 0.0
        self.cancelled = False
        self.finished = False
        self._deliver = deliver
        self._reader = Reader(tokenizer, task.reading)
        self._guide: Guide | None = None
        self._unsent: list[Scored] = []
        self._prompt_scores = [Scored(task.prompt[0], None)] if task.score_prompt else []

    @cached_property
    def _sampler(self) -> Sampler:
        """Made at the first token: its n-grams of a long prompt take megabytes, and many requests may be waiting."""
        return Sampler(self.task.sampling, self.task.prompt)

    @property
    def generated(self) -> int:
        return len(self.tokens) - len(self.task.prompt)

    @property
    def scores_prompt(self) -> bool:
        return self.task.score_prompt and not self.generated

    def score_prompt(self, start: int, logits: Logits) -> None:
        """Takes the logits after each token from `start` on. A pre-empted prompt brings some a second time."""
        for position in range(len(self._prompt_scores), min(start + len(logits) + 1, len(self.tokens))):
            logprobs = log_softmax(logits[position - 1 - start])
            self._prompt_scores.append(score(logprobs, self.tokens[position], self.task.logprobs or 0))

    def advance(self, logits: Scores) -> None:
        task, reader = self.task, self._reader
        if task.max_tokens == 0:
            self._finish("length")
            return
        if task.guide and not self._guide:
            self._guide = task.guide.fresh()  # not before now, so that a request which waits holds no copy
        logprobs = None if task.logprobs is None else self._logprobs(logits)
        token = self._choose(logits)
        self.tokens.append(token)
        self._sampler.note(token)
        self._unsent.append(Scored(token, None) if logprobs is None else score(logprobs, token, task.logprobs or 0))

        guide = None if reader.thinking or token == reader.opener else self._guide
        if token in task.ends and (guide is None or guide.complete):
            self._finish("stop")
            return
        if guide:
            guide.advance(token)
        reader.feed(token, may_stop=self.generated >= task.min_tokens)
        if reader.stopped or (guide and guide.exhausted):
            self._finish("stop")
        elif self.generated == task.max_tokens:
            self._finish("length")
        elif task.stream:
            self._send(*reader.take())

    def fail(self, error: Exception) -> None:
        self.finished = True
        self._deliver(error)

    def _logprobs(self, logits: Scores) -> Scores:
        """Among the tokens that the constraint allows, and before any sampling setting, as on vLLM."""
        if self._guide is None or self._reader.thinking:
            return log_softmax(logits)
        return log_softmax(masked(logits, self._mask(self._guide)))

    def _choose(self, scores: Scores) -> int:
        sampler, guide, reader, ends = self._sampler, self._guide, self._reader, self.task.ends
        sampler.adjust(scores)
        if self.generated < self.task.min_tokens or (guide and reader.thinking):  # the answer is still to come
            scores[list(ends)] -= 2 * BAN
        if guide is None or reader.thinking:
            return sampler.draw(scores)
        beside_text = self._beside_text(guide)
        return sampler.draw_allowed(
            scores, lambda token: token in beside_text or guide.allows(token), lambda: self._mask(guide)
        )

    def _beside_text(self, guide: Guide) -> list[int]:
        """The tokens that may come now, though the grammar knows nothing of them."""
        opener = self._reader.opener
        return [*(self.task.ends if guide.complete else ()), *(() if opener is None else (opener,))]

    def _mask(self, guide: Guide) -> Mask:
        allowed = guide.mask()
        allowed[self._beside_text(guide)] = True
        if not allowed.any():
            raise LookupError("the model has no token for what the constraint needs next")
        return allowed

    def _finish(self, reason: FinishReason) -> None:
        self.finished = True
        reasoning, text, calls = self._reader.finish()
        self._send(reasoning, text, calls, "tool_calls" if calls and reason == "stop" else reason)

    def _send(
        self, reasoning: str, text: str, calls: Sequence[ToolCall] = (), finish: FinishReason | None = None
    ) -> None:
        tokens, prompt, self._unsent, self._prompt_scores = self._unsent, self._prompt_scores, [], []
        stop = self._reader.stopped
        self._deliver(
            Piece(reasoning=reasoning, text=text, calls=calls, tokens=tokens, prompt=prompt, finish=finish, stop=stop)
        )
