"""Calls to public/tab.js, which keeps a browser tab's history and settings.

They are kept there, and asked for with each message, so that a request carries what the page shows even after a lost
connection or a restart of this program.
"""

import asyncio

import chainlit as cl
import msgspec

from textgen_cli.console import UserError

LARGEST_MESSAGE = 64 * 2**20
"""The most that the tab may send at once, which is four times what a service takes by default."""

Message = dict[str, object]
Form = dict[str, str | bool | None]

_PATIENCE_SECONDS = 120


class Controls(msgspec.Struct, rename="camel"):
    """The state of the controls around the message box."""

    settings: Form
    has_form: bool
    preset: str | None
    lost_images: int


class Conversation(msgspec.Struct):
    settings: Form
    history: list[Message]


async def greet() -> Controls:
    """Begins a session. The tab is new, has begun a new chat, or has outlived its earlier session."""
    return msgspec.convert(await _call("greet"), Controls)


async def recall() -> Conversation:
    return msgspec.convert(await _call("recall"), Conversation)


async def keep(question: cl.Message, turn: list[Message], dropped: int) -> None:
    """Adds an answered turn to the history. `dropped` is how many of the oldest messages the model did not see."""
    await _call("keep", id=question.id, turn=turn, dropped=dropped)


async def drawn(patience: float) -> None:
    """Waits until the page has drawn all that it was sent, or for that many seconds."""
    async with _one_call_at_a_time():
        await cl.context.emitter.send_call_fn("drawn", {}, timeout=patience)


async def _call(name: str, **arguments: object) -> object:
    async with _one_call_at_a_time():
        answer = await cl.context.emitter.send_call_fn(name, {**arguments, "limit": LARGEST_MESSAGE}, _PATIENCE_SECONDS)
    if answer is None:
        raise UserError("the page lost its connection to textgen ui: try again")
    if "error" in answer:
        raise UserError(answer["error"])
    return answer


def _one_call_at_a_time() -> asyncio.Lock:
    """Chainlit's page holds one call, and forgets it when another comes."""
    lock: asyncio.Lock = cl.user_session.get("calls") or asyncio.Lock()
    cl.user_session.set("calls", lock)
    return lock
