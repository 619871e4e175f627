"""The space with which some models begin their turn. It is part of the answer only where the constraint needs it."""

from textgen_runtime.constraints.service import Constraints
from textgen_runtime.constraints.types import Constraint


class DoubtfulSpace:
    """The space before one answer, under a constraint that allows some answers to begin with one."""

    def __init__(self, checker: Constraints, constraint: Constraint) -> None:
        self._checker, self._constraint = checker, constraint
        self._asked = 0

    async def is_needed(self, text: str, finish: str | None) -> bool | None:
        """`text` is all that has followed the space. None, before the finish, means that it is too early to say."""
        checker, constraint = self._checker, self._constraint
        if finish == "stop":
            return bool(await checker.check(constraint, text)) and not await checker.check(constraint, f" {text}")
        if finish:
            return bool(await checker.needs_space(constraint, text))
        if len(text) <= 2 * self._asked:  # or a long doubt would cost quadratic time
            return None
        self._asked = len(text)
        return await checker.needs_space(constraint, text)
