"""Stop strings that the front applies: under a regex or a grammar, beside tool calls, and more than an engine takes.

An engine would stop at the first one, whether or not the answer is complete. So the engine is not told of them, and
the text ends at the first stop string where it satisfies the constraint: without the string if it can, else with it.
Beside tool calls, only the text is searched, and not the calls' arguments.
"""

from bisect import bisect_right
from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Stops(NamedTuple):
    strings: list[str]
    kept: bool = False
    """Whether the text ends with the string, rather than before it."""
    after_tokens: int = 0
    """A reply with fewer tokens goes on."""


class Stopped(NamedTuple):
    answer: str
    stop: str


class StopScanner:
    """Follows one reply. `answer` and `streamable` are each given every new piece of its text, once."""

    def __init__(self, stops: Stops, accepts: Callable[[str], Awaitable[bool]], echoed: int) -> None:
        """The first `echoed` characters are the prompt's, and end nothing."""
        self._stops = sorted(stops.strings)
        self._kept = stops.kept
        self._accepts = accepts
        self._echoed = echoed
        self._longest = max(map(len, self._stops))
        self._ending = ""  # enough to find a stop string that spans pieces
        self._held = ""

    async def answer(self, piece: str, whole: Callable[[], str]) -> Stopped | None:
        """The finished answer, if this piece ends it. `whole` gives all the text, the piece included."""
        scanned, window = len(self._ending), self._ending + piece
        self._ending = window[-self._longest :]
        found = []
        for stop in self._stops:
            start = window.find(stop, max(0, scanned - len(stop) + 1))
            while start >= 0:
                found.append((start + len(stop), start))
                start = window.find(stop, start + 1)
        if not found:
            return None
        text = whole()
        offset = len(text) - len(window)
        for end, start in sorted(found):
            for cut in (end,) if self._kept else (start, end):
                if offset + start >= self._echoed and await self._accepts(text[: offset + cut]):
                    return Stopped(text[: offset + cut], window[start:end])
        return None

    def streamable(self, piece: str) -> str:
        """What may be streamed now. An ending that may turn out to begin a stop string is held back."""
        text, self._held = self._held + piece, ""
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            ending = text[start:]
            longer = bisect_right(self._stops, ending)
            if longer < len(self._stops) and self._stops[longer].startswith(ending):
                self._held = ending
                return text[:start]
        return text
