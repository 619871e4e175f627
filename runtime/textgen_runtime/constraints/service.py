"""How the front uses constraints: cached, bounded in time and memory, and never blocking the event loop.

Every call fails closed. A constraint that cannot be prepared is refused, and an answer that cannot be checked is not
passed. Reading an answer is urgent, since the engine's work is lost if it fails; preparing a constraint can wait.
"""

import asyncio
import logging
import sys
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from textgen_runtime.constraints import jobs
from textgen_runtime.constraints.pool import JobFailed, JobStarved, Pool
from textgen_runtime.constraints.types import Busy, Constraint, ConstraintError, Cut, Kind, Lowered
from textgen_runtime.fairness import caller
from textgen_runtime.lru import Lru

T = TypeVar("T")

log = logging.getLogger(__name__)

DEADLINE_SECONDS = 10.0
_START_SECONDS = 60.0
_CACHE_BYTES = 16 << 20
_ENTRY_BYTES = 400


@dataclass(slots=True)
class _Lowering:
    task: asyncio.Task[Lowered | ConstraintError]
    waiters: int = 0


class Constraints:
    def __init__(self, *, deadline: float = DEADLINE_SECONDS) -> None:
        self._deadline = deadline
        self._cache: Lru[Constraint, Lowered | ConstraintError] = Lru(_CACHE_BYTES)
        self._lowering: dict[Constraint, _Lowering] = {}
        self._pool: Pool | None = None

    async def start(self) -> None:
        """Returns once a worker has answered, so that no request pays for the imports."""
        self._pool = Pool(jobs.__name__)
        await self._pool.run(bool, _START_SECONDS)

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()
        await asyncio.gather(*(each.task for each in self._lowering.values()), return_exceptions=True)

    def limit_lowerings(self, most_waiting: int) -> None:
        assert self._pool, "start() comes first"
        self._pool.limit_patient_jobs(most_waiting)

    async def lower(self, constraint: Constraint) -> Lowered:
        """The form that the engine decodes under. Raises ConstraintError, or its subclass Busy."""
        result = self._cache.get(constraint) or await self._shared_lowering(constraint)
        if isinstance(result, ConstraintError):
            raise copy(result)  # or the shared one would keep every caller's traceback
        return result

    async def check(self, constraint: Constraint, answer: str) -> str | None:
        """None if the answer satisfies the constraint, else a short message, fit for the caller and the model.

        Raises Busy.
        """
        if isinstance(lowered := self._cache.get(constraint), Lowered) and answer in lowered.choices:
            return None
        job = partial(jobs.check, constraint, answer)
        return await self._read(constraint, job, lambda cause: f"the answer could not be checked: {cause}")

    async def needs_space(self, constraint: Constraint, beginning: str) -> bool | None:
        """Whether the space before this beginning of an answer is part of it. None: too early to say. Raises Busy."""
        return await self._read(constraint, partial(jobs.needs_space, constraint, beginning), lambda _: None)

    async def cuts(self, constraint: Constraint, text: str, since: int) -> list[Cut]:
        """Where an unfinished JSON answer can be turned toward its end, from `since` on. Raises Busy."""
        return await self._read(constraint, partial(jobs.cuts, constraint, text, since), lambda _: [])

    async def grammar_after(self, constraint: Constraint, text: str) -> Lowered | None:
        """What may follow the beginning of a JSON answer. Raises Busy."""
        return await self._read(constraint, partial(jobs.grammar_after, constraint, text), lambda _: None)

    async def grammar_for_retry(self, constraint: Constraint, failures: Sequence[str]) -> Lowered | None:
        """A schema's grammar, tightened where these answers slipped through it. Raises Busy."""
        if constraint.kind not in (Kind.SCHEMA, Kind.ARGUMENTS):
            return None
        return await self._read(constraint, partial(jobs.grammar_for_retry, constraint, failures), lambda _: None)

    async def _read(self, constraint: Constraint, job: Callable[[], T], on_failure: Callable[[str], T]) -> T:
        """Runs a job that reads an answer."""
        assert self._pool, "start() comes first"
        try:
            return await self._pool.run(job, self._deadline, _owner(constraint))
        except ConstraintError as error:
            return on_failure(str(error))
        except JobStarved as failure:
            raise Busy(f"checking the answer {failure}: try again shortly") from None
        except JobFailed as failure:
            log.warning("checking an answer against a %s constraint %s", constraint.kind, failure)
            return on_failure(f"the check {failure}")

    async def _shared_lowering(self, constraint: Constraint) -> Lowered | ConstraintError:
        """One job for all who ask, which goes on for as long as any of them waits."""
        lowering = self._lowering.get(constraint)
        if lowering is None:
            lowering = self._lowering[constraint] = _Lowering(asyncio.create_task(self._lower(constraint)))
        lowering.waiters += 1
        try:
            return await asyncio.shield(lowering.task)
        finally:
            lowering.waiters -= 1
            if not lowering.waiters:
                del self._lowering[constraint]
                lowering.task.cancel()

    async def _lower(self, constraint: Constraint) -> Lowered | ConstraintError:
        """Failures are returned, not raised, because each caller needs a copy of its own."""
        assert self._pool, "start() comes first"
        result: Lowered | ConstraintError
        job = partial(jobs.lower, constraint)
        try:
            result = await self._pool.run(job, self._deadline, _owner(constraint), urgent=False)
        except ConstraintError as error:
            result = copy(error)  # without its traceback
        except JobStarved as failure:
            return Busy(f"preparing this constraint {failure}: try again shortly")
        except JobFailed as failure:  # not cached: on a quieter machine it may succeed
            log.warning("preparing a %s constraint %s", constraint.kind, failure)
            return ConstraintError(f"preparing this constraint {failure}: make it smaller or simpler")
        self._cache.add(constraint, result, sum(map(sys.getsizeof, (constraint.text, *_parts(result)))) + _ENTRY_BYTES)
        return result


def _owner(constraint: Constraint) -> str | int:
    """Whose turn a job takes: its API key's. Without keys its size's, so that small ones do not wait behind large."""
    return caller.get() or len(constraint.text).bit_length() // 3


def _parts(result: Lowered | ConstraintError) -> tuple[object, ...]:
    if isinstance(result, ConstraintError):
        return (str(result),)
    described = (result.description.text, *result.description.terms) if result.description else ()
    return result.text, result.choices, *described
