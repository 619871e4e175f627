"""Stop strings under a regex or a grammar.

An engine would stop at the first one, whether or not the answer is complete. So the engine is not told of them, and
the text ends at the first stop string where it satisfies the constraint: without the string if it can, else with it.
"""

from collections.abc import Awaitable, Callable


class StopScanner:
    def __init__(self, stops: list[str], accepts: Callable[[str], Awaitable[bool]]) -> None:
        self._stops = stops
        self._accepts = accepts
        self._scanned = 0

    async def answer_in(self, text: str) -> str | None:
        """The finished answer, if the text so far holds one. Each call's text extends the last one's."""
        found = []
        for stop in self._stops:
            start = text.find(stop, max(0, self._scanned - len(stop) + 1))
            while start >= 0:
                found.append((start + len(stop), start))
                start = text.find(stop, start + 1)
        self._scanned = len(text)
        for end, start in sorted(found):
            for answer in (text[:start], text[:end]):
                if await self._accepts(answer):
                    return answer
        return None

    def visible(self, text: str) -> str:
        """The text without an ending that may turn out to begin a stop string."""
        for start in range(max(0, len(text) - max(map(len, self._stops)) + 1), len(text)):
            ending = text[start:]
            if any(len(stop) > len(ending) and stop.startswith(ending) for stop in self._stops):
                return text[:start]
        return text
