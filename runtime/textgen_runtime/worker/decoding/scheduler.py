"""Continuous batching: between any two steps, requests join and leave.

The back end's pool of KV blocks is all the memory that sequences can take. A request is admitted, in order of arrival,
when its prompt fits in the free blocks. When a growing sequence finds none, the youngest gives up its own and waits at
the head of the queue, to be computed again from its tokens. The oldest always fits, so every request ends.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from textgen_runtime.constraints.types import ConstraintError
from textgen_runtime.worker.backend import Backend, Logits, Row
from textgen_runtime.worker.decoding.generation import Generation
from textgen_runtime.worker.decoding.sampling import Scores

_PREFILL_TOKENS = 512  # for each step, so that a crowd of prompts does not stall the replies under way
_FAILURES_IN_A_ROW = 3
# Under a very ambiguous grammar, a token can take longer to choose than a step of the whole batch. Such a sequence
# then rests for a multiple of that time, as long as there are others to go on with.
_SLOW_TOKEN_SECONDS = 0.03
_REST_MULTIPLE = 3

_log = logging.getLogger(__name__)


class ModelFailed(Exception):
    """The back end raised. It ends the requests of that step, and the worker too if `run` lets it out."""


@dataclass(slots=True)
class Totals:
    prompt_tokens: int = 0
    generation_tokens: int = 0
    preemptions: int = 0


class Scheduler:
    """`submit`, `between_steps` and `stop` may be called from any thread."""

    def __init__(self, backend: Backend) -> None:
        self.limits = backend.limits
        self.waiting: deque[Generation] = deque()
        self.running: list[Generation] = []
        self.totals = Totals()
        self._backend = backend
        # A stack, so that a pool in host memory touches only as many pages as its busiest moment needed.
        self._free = list(reversed(range(self.limits.blocks)))
        self._chores: deque[tuple[Callable[[], None], Future[None]]] = deque()
        self._woken = threading.Event()
        self._stopping = False
        self._failures = 0

    @property
    def cache_usage(self) -> float:
        return 1 - len(self._free) / self.limits.blocks

    def submit(self, generation: Generation) -> None:
        self.waiting.append(generation)
        self._woken.set()

    def between_steps(self, work: Callable[[], None]) -> Future[None]:
        """Has the decode loop do work that touches the back end."""
        done: Future[None] = Future()
        self._chores.append((work, done))
        self._woken.set()
        return done

    def end_adapter(self, name: str) -> None:
        """Fails the requests for an adapter that is about to go, which would otherwise fail a whole batch."""
        for generation in (*self.running, *self.waiting.copy()):
            if generation.task.adapter == name and not generation.finished:
                generation.fail(LookupError("its adapter has been unloaded"))
                generation.cancelled = True

    def stop(self) -> None:
        self._stopping = True
        self._woken.set()

    def run(self) -> None:
        """Until stopped. Raises ModelFailed when the model fails whatever it is asked, as on a dead device."""
        while not self._stopping:
            self.step()
            if not (self.running or self.waiting):
                self._woken.wait()
                self._woken.clear()

    def step(self) -> None:
        self._do_chores()
        self._retire()
        self._prefill()
        self._retire()
        self._decode()
        self._retire()

    def _do_chores(self) -> None:
        while self._chores:
            work, done = self._chores.popleft()
            if done.set_running_or_notify_cancel():
                try:
                    work()
                except Exception as error:
                    done.set_exception(error)
                else:
                    done.set_result(None)

    def _retire(self) -> None:
        for generation in self.running:
            if generation.finished or generation.cancelled:
                self._release(generation)
        self.running = [generation for generation in self.running if generation.blocks]
        for generation in self.waiting.copy():
            if generation.cancelled:
                self.waiting.remove(generation)

    def _prefill(self) -> None:
        budget = _PREFILL_TOKENS
        while budget > 0 and (generation := next(filter(_needs_prefill, self.running), None) or self._admit()):
            start, scoring = generation.cached, generation.scores_prompt
            end = min(len(generation.tokens), start + self.limits.prefill_chunk)
            row = Row(generation.tokens[:end], start, generation.blocks, generation.task.adapter)
            logits = self._ask([generation], partial(self._backend.prefill, row, every_position=scoring))
            budget -= end - start
            if logits is None:
                continue
            generation.cached = end
            self.totals.prompt_tokens += end - start
            if scoring:
                generation.score_prompt(start, logits)
            if end == len(generation.tokens):
                self._advance(generation, logits[-1])

    def _admit(self) -> Generation | None:
        if not self.waiting or len(self.running) >= self.limits.batch:
            return None
        # A spare block for each running sequence, or the newcomer would be pre-empted at once.
        if self._blocks_lacking(self.waiting[0]) + len(self.running) > len(self._free):
            return None
        generation = self.waiting[0]
        self.running.append(generation)
        self.waiting.popleft()
        generation.blocks = [self._free.pop() for _ in range(self._blocks_lacking(generation))]
        return generation

    def _decode(self) -> None:
        for generation in self.running.copy():
            while generation.blocks and self._blocks_lacking(generation):
                if self._free:
                    generation.blocks.append(self._free.pop())
                else:
                    self._preempt()
        ready, now = [generation for generation in self.running if not _needs_prefill(generation)], time.monotonic()
        batch = [generation for generation in ready if generation.rests_until <= now] or ready
        rows = [Row(each.tokens, each.cached, each.blocks, each.task.adapter) for each in batch]
        if batch and (logits := self._ask(batch, lambda: self._backend.decode(rows))) is not None:
            for generation, scores in zip(batch, logits, strict=True):
                generation.cached += 1
                self._advance(generation, scores)

    def _advance(self, generation: Generation, scores: Scores) -> None:
        started = time.thread_time()
        try:
            generation.advance(scores)
        except (ConstraintError, FloatingPointError, LookupError) as error:
            generation.fail(error)
        if generation.task.guide and (spent := time.thread_time() - started) > _SLOW_TOKEN_SECONDS:
            generation.rests_until = time.monotonic() + _REST_MULTIPLE * spent
        self.totals.generation_tokens += 1

    def _ask(self, batch: Sequence[Generation], call: Callable[[], Logits]) -> Logits | None:
        try:
            logits = call()
        except Exception as error:
            _log.exception("the model failed on a batch of %d", len(batch))
            failure = ModelFailed(f"the model failed: {type(error).__name__}: {error}")
            for generation in batch:
                generation.fail(failure)
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW and not self._model_works(batch[0].blocks):
                raise failure from None
            return None
        self._failures = 0
        return logits

    def _model_works(self, spare_blocks: Sequence[int]) -> bool:
        """Tells a dead device from a request that fails each time it is sent, as one too large for a step does."""
        try:
            self._backend.prefill(Row([0], 0, spare_blocks))
        except Exception:
            return False
        return True

    def _preempt(self) -> None:
        self.waiting.appendleft(youngest := self.running.pop())
        self._release(youngest)
        self.totals.preemptions += 1

    def _release(self, generation: Generation) -> None:
        self._free += reversed(generation.blocks)
        generation.blocks, generation.cached = [], 0

    def _blocks_lacking(self, generation: Generation) -> int:
        return -(-len(generation.tokens) // self.limits.block_size) - len(generation.blocks)


def _needs_prefill(generation: Generation) -> bool:
    """Whether the cache lacks more than the token that the last step chose."""
    return not generation.finished and generation.cached < len(generation.tokens) - bool(generation.generated)
