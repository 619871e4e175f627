"""A request of the warmup's own, sent as a caller's would be."""

import asyncio
import time

from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.record import Record
from textgen_runtime.server.reply import Choice, Logprobs, Usage
from textgen_runtime.server.request import Conversation, Message, Request, Settings

_PROMPT = "Is the sea salty?"
FEW_TOKENS = 4


class Discarding:
    """A listener that notes only that the reply, and then its content, has begun."""

    def __init__(self) -> None:
        self.begun = asyncio.Event()
        self.has_content = asyncio.Event()

    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> None:
        self.begun.set()
        if text.strip():
            self.has_content.set()

    def finish(self, index: int, choice: Choice) -> None: ...

    def count(self, index: int, usage: Usage) -> None: ...

    def admitted(self) -> None: ...

    async def cleared(self) -> None: ...

    def flush(self) -> bool:
        return False


async def generate(
    pipeline: Pipeline,
    settings: Settings,
    *,
    prompt: str = _PROMPT,
    preset: str | None = None,
    n: int = 1,
    listener: Discarding | None = None,
) -> Choice:
    conversation = Conversation([Message("user", prompt)], template_optional=True)
    request = Request(prompts=[conversation], settings=settings, preset=preset, n=n)
    reply = await pipeline.run(request, Record("", "", time.monotonic()), listener)
    return reply.choices[0]
