"""How the front uses constraints: cached, bounded in time and memory, and never blocking the event loop.

Both calls fail closed. A constraint that cannot be prepared is refused, and an answer that cannot be checked is not
passed.
"""

import asyncio
import logging
import sys
from copy import copy
from functools import partial

from textgen_runtime.constraints import jobs
from textgen_runtime.constraints.lru import Lru
from textgen_runtime.constraints.pool import JobFailed, JobStarved, Pool
from textgen_runtime.constraints.types import Busy, Constraint, ConstraintError, Lowered

log = logging.getLogger(__name__)

DEADLINE_SECONDS = 10.0
_START_SECONDS = 60.0
_CACHE_BYTES = 16 << 20
_ENTRY_BYTES = 400


class Constraints:
    def __init__(self, *, deadline: float = DEADLINE_SECONDS) -> None:
        self._deadline = deadline
        self._cache: Lru[Constraint, Lowered | ConstraintError] = Lru(_CACHE_BYTES)
        self._lowering: dict[Constraint, asyncio.Task[Lowered | ConstraintError]] = {}
        self._pool: Pool | None = None

    async def start(self) -> None:
        """Returns once a worker has answered, so that no request pays for the imports."""
        self._pool = Pool(jobs.__name__)
        await self._pool.run(bool, _START_SECONDS)

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()
        await asyncio.gather(*self._lowering.values(), return_exceptions=True)

    async def lower(self, constraint: Constraint) -> Lowered:
        """The form that the engine decodes under. Raises ConstraintError, or its subclass Busy."""
        result = self._cache.get(constraint)
        if result is None:
            task = self._lowering.get(constraint)
            if task is None:
                task = self._lowering[constraint] = asyncio.create_task(self._lower(constraint))
            result = await asyncio.shield(task)  # one caller who leaves must not fail the others
        if isinstance(result, ConstraintError):
            raise copy(result)  # or the shared one would keep every caller's traceback
        return result

    async def check(self, constraint: Constraint, answer: str) -> str | None:
        """None if the answer satisfies the constraint, else a short message, fit for the caller and the model.

        Raises Busy.
        """
        assert self._pool, "start() comes first"
        try:
            return await self._pool.run(partial(jobs.check, constraint, answer), self._deadline)
        except ConstraintError as error:
            return f"the answer could not be checked: {error}"
        except JobStarved as failure:
            raise Busy(f"checking the answer {failure}: try again shortly") from None
        except JobFailed as failure:
            log.warning("checking an answer against a %s constraint %s", constraint.kind, failure)
            return f"the answer could not be checked: the check {failure}"

    async def _lower(self, constraint: Constraint) -> Lowered | ConstraintError:
        """Failures are returned, not raised, because every caller may have left by then."""
        assert self._pool, "start() comes first"
        result: Lowered | ConstraintError
        try:
            result = await self._pool.run(partial(jobs.lower, constraint), self._deadline)
        except ConstraintError as error:
            result = copy(error)  # without its traceback
        except JobStarved as failure:
            return Busy(f"preparing this constraint {failure}: try again shortly")
        except JobFailed as failure:  # not cached: on a quieter machine it may succeed
            log.warning("preparing a %s constraint %s", constraint.kind, failure)
            return ConstraintError(f"preparing this constraint {failure}: make it smaller or simpler")
        finally:
            del self._lowering[constraint]
        text = result.text if isinstance(result, Lowered) else str(result)
        self._cache.add(constraint, result, sys.getsizeof(constraint.text) + sys.getsizeof(text) + _ENTRY_BYTES)
        return result
