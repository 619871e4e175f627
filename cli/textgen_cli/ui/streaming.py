"""Draws a reply while it arrives.

Chainlit draws the whole reply anew for each update. So the reply is read at the service's pace, and the page gets all
that has come only when it has drawn the last update.
"""

import asyncio
import time
from datetime import UTC, datetime

import chainlit as cl

from textgen_cli.endpoint import Endpoint, Reply
from textgen_cli.ui import markdown, tab

_SHORTEST_PAUSE = 0.1
_LONGEST_DRAWING = 5


async def show_reply(endpoint: Endpoint, body: dict[str, object], caption: list[str], constraint: str | None) -> Reply:
    """The finished reply. `constraint` is the kind that the settings hold, if any."""
    reply = Reply()
    view = _View(reply)
    drawing = asyncio.create_task(view.follow())
    try:
        await endpoint.chat_async(body, reply)
    except BaseException:
        drawing.cancel()
        await view.draw(ended=True)
        raise
    drawing.cancel()
    await view.draw(ended=True, whole=markdown.finished(reply, caption, constraint))
    return reply


class _View:
    """A reply and its reasoning on the page."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._message = cl.Message("")
        self._reasoning = cl.Step(name="reasoning", type="tool", parent_id=self._message.parent_id)
        self._reasoning.start = datetime.now(UTC).isoformat()

    async def follow(self) -> None:
        """Draws until cancelled, and leaves the browser at least as much time for its user as the drawing takes."""
        drawn = (0, 0)
        while True:
            began = time.monotonic()
            if drawn != (drawn := (len(self._reply.reasoning), len(self._reply.text))):
                await self.draw(ended=False)
                await tab.drawn(_LONGEST_DRAWING)
            await asyncio.sleep(max(_SHORTEST_PAUSE, time.monotonic() - began))

    async def draw(self, *, ended: bool, whole: str = "") -> None:
        """Until it is `whole`, the reply says that it is unfinished, since any update may be the last to arrive."""
        reply, step = self._reply, self._reasoning
        if reply.reasoning and (ended or not step.end):
            step.output = markdown.verbatim(reply.reasoning)
            if ended or reply.text:
                step.end = datetime.now(UTC).isoformat()
            await step.send()
        if whole or reply.text:
            self._message.content = whole or markdown.unfinished(reply.text)
            await self._message.send()
