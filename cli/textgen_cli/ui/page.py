"""What the page does when a visitor arrives, writes and leaves. Each browser tab is a Chainlit session of its own."""

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import chainlit as cl

from textgen_cli.console import UserError
from textgen_cli.endpoint import Endpoint, Refused
from textgen_cli.ui import markdown, settings, streaming, tab

_NO_PRESET = "No preset"  # No preset can have a space in its name.


def register(endpoint: Endpoint) -> None:
    async def arrive() -> None:
        async with _errors_shown():
            controls = await tab.greet()
            if not controls.has_form:  # Sending it again would undo what is being typed there.
                await cl.ChatSettings(settings.form(controls.settings)).send()
            if controls.lost_images:
                await _show_error("the images that were waiting to be sent are gone: attach them again")
            await _offer_presets(endpoint, controls.preset or _NO_PRESET)

    async def write(message: cl.Message) -> None:
        preset = (message.modes or {}).get("preset", _NO_PRESET)
        async with _errors_shown():
            await _turn(endpoint, message, None if preset == _NO_PRESET else preset)
        with suppress(UserError):  # It is for a turn to tell of an outage.
            await _offer_presets(endpoint, preset)

    async def check(values: tab.Form) -> None:
        async with _errors_shown():
            settings.read(values)

    async def leave() -> None:
        if replying := cl.context.session.current_task:
            replying.cancel()

    cl.on_chat_start(arrive)
    cl.on_message(write)
    cl.on_settings_update(check)
    cl.on_chat_end(leave)


@asynccontextmanager
async def _errors_shown() -> AsyncIterator[None]:
    try:
        yield
    except UserError as error:
        await _show_error(str(error))
    finally:
        cl.chat_context.clear()  # Chainlit's own copy of the messages, which it never frees.


async def _show_error(text: str) -> None:
    await cl.ErrorMessage(markdown.verbatim(text)).send()  # It may quote the model.


async def _offer_presets(endpoint: Endpoint, chosen: str) -> None:
    """Fills the picker. A chosen preset that the service has lost stays, so that the next request is refused for it."""
    names = list(dict.fromkeys([_NO_PRESET, *await asyncio.to_thread(endpoint.presets), chosen]))
    if names != cl.user_session.get("offered", [_NO_PRESET]):
        options = [cl.ModeOption(id=name, name=name, default=name == chosen) for name in names]
        await cl.context.emitter.set_modes([cl.Mode(id="preset", name="Preset", options=options)])
        cl.user_session.set("offered", names)


async def _turn(endpoint: Endpoint, message: cl.Message, preset: str | None) -> None:
    """A turn enters the history only once it has its reply, so one that failed can be sent again."""
    conversation = await tab.recall()
    chosen = settings.read(conversation.settings)
    system = [{"role": "system", "content": chosen.system}] if chosen.system else []
    asked: tab.Message = {"role": "user", "content": await asyncio.to_thread(_content, message)}
    body = {"messages": [*system, *conversation.history, asked], "preset": preset, "truncation": "auto"}
    try:
        reply = await streaming.show_reply(endpoint, body | chosen.fields, chosen.caption(preset), chosen.constraint)
    except Refused as error:
        if str(error).startswith("request_too_large") and conversation.history:
            raise UserError(f"{error}\nEach message carries the earlier ones and their images: try New chat.") from None
        if message.elements:
            raise UserError(f"The service refused the message with the image.\n{error}") from None
        raise
    if reply.text.strip():
        await tab.keep(message, [asked, {"role": "assistant", "content": reply.text}], reply.dropped)


def _content(message: cl.Message) -> object:
    """A message's text, or with images its parts, as OpenAI's API spells them."""
    if not message.elements:
        return message.content
    parts: list[object] = []
    for image in message.elements:
        data = base64.b64encode(Path(image.path).read_bytes()).decode()
        parts.append({"type": "image_url", "image_url": {"url": f"data:{image.mime};base64,{data}"}})
    return [*parts, {"type": "text", "text": message.content}] if message.content.strip() else parts
