"""What the scripted engine is told to say, step by step."""

import asyncio
from dataclasses import dataclass

from tests.support import background


class Say:
    """One reply. A step is a piece of text, which counts as one token, or one of the kinds below."""

    def __init__(self, *steps, finish="stop", split=None):
        """With `split`, the reply's bytes go out that many at a time."""
        self.steps, self.finish, self.split = steps, finish, split


@dataclass
class Think:
    text: str


@dataclass
class Use:
    """Part of a tool call, as the engine's parser reports it. A part with no name continues the last call."""

    name: str | None
    arguments: str


@dataclass
class Pause:
    seconds: float


@dataclass
class Fail:
    """An HTTP error if nothing has been sent yet, else an error event."""

    status: int = 500
    message: str = "CUDA error: out of memory"


class Cut:
    """The connection breaks."""


@dataclass
class Forever:
    """These steps, again and again."""

    steps: tuple


class Gate:
    """Holds every reply that reaches it until it is opened."""

    def __init__(self):
        self._opened = asyncio.Event()
        self.waiting = 0

    def open(self):
        background.loop().call_soon_threadsafe(self._opened.set)

    async def passed(self):
        self.waiting += 1
        try:
            await self._opened.wait()
        finally:
            self.waiting -= 1
