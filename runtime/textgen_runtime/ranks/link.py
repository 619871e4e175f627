"""The connection between a follower and rank 0. Both ends are of one pod template, so its messages need no version."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from pydantic import BaseModel

from textgen_runtime.protocol.adapters import Delivery
from textgen_runtime.protocol.pod import State

BEAT_SECONDS = 0.5
LONGEST_MESSAGE = 2**22  # with a failure for every adapter


class Report(BaseModel):
    """What a follower keeps saying, for as long as it has an engine."""

    leader: str
    """The name by which it looked for rank 0. A stale address may lead to another group."""
    rank: int
    leaving: bool = False
    """Its pod is being stopped."""
    ended: str | None = None
    """How its engine ended."""
    adapters: dict[str, Delivery] = {}
    """Of those that rank 0 named, by id."""


class Order(BaseModel):
    """What rank 0 keeps saying."""

    state: State
    start_at: str | None = None
    """Rank 0's address, from when every rank is there."""
    adapters: list[str] = []
    """The ids of those that the front needs."""


Heard = TypeVar("Heard", Report, Order)


class Link(Generic[Heard]):
    """Each end repeats its whole state, so any message is a sign of life and none needs an answer."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, hears: type[Heard]) -> None:
        self._reader = reader
        self._writer = writer
        self._hears: type[Heard] = hears
        self._unanswered = 0

    def say(self, message: Report | Order) -> None:
        if not self._writer.is_closing():
            self._writer.write(message.model_dump_json().encode() + b"\n")

    async def hear(self) -> Heard | None:
        """Returns the next message, or `None` once the other end has hung up or is not one of ours."""
        try:
            message = self._hears.model_validate_json(await self._reader.readline())
        except (OSError, ValueError):
            return None
        self._unanswered = 0
        return message

    async def beat(self, message: Callable[[], Report | Order], patience: float) -> None:
        """Returns when the other end has been silent for so many seconds.

        It counts its own beats instead of reading a clock, so a pause of this process is not held against the other.
        """
        while self._unanswered * BEAT_SECONDS < patience:
            self.say(message())
            self._unanswered += 1
            await asyncio.sleep(BEAT_SECONDS)

    def close(self) -> None:
        self._writer.close()
