"""Stop strings under a regex or a grammar, and beside tool calls.

An engine would stop at the first one, whether or not the answer is complete. So the engine is not told of them, and
the text ends at the first stop string where it satisfies the constraint: without the string if it can, else with it.
Beside tool calls, only the text is searched, and not the calls' arguments.
"""

from collections.abc import Awaitable, Callable


class StopScanner:
    """Follows one reply. Both methods are given each new piece of its text, once."""

    def __init__(self, stops: list[str], accepts: Callable[[str], Awaitable[bool]]) -> None:
        self._stops = stops
        self._accepts = accepts
        self._longest = max(map(len, stops))
        self._ending = ""  # enough to find a stop string that spans pieces
        self._held = ""

    async def answer(self, piece: str, whole: Callable[[], str]) -> str | None:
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
            for answer in (text[: offset + start], text[: offset + end]):
                if await self._accepts(answer):
                    return answer
        return None

    def streamable(self, piece: str) -> str:
        """What may be streamed now. An ending that may turn out to begin a stop string is held back."""
        text, self._held = self._held + piece, ""
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            ending = text[start:]
            if any(len(stop) > len(ending) and stop.startswith(ending) for stop in self._stops):
                self._held = ending
                return text[:start]
        return text
