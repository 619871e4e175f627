"""What the page does when a visitor arrives, writes and leaves. Each browser tab is a Chainlit session of its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import chainlit as cl

from textgen_cli.console import UserError
from textgen_cli.endpoint import Endpoint
from textgen_cli.ui import markdown, settings

_NO_PRESET = "@"  # which no preset can be named


def register(endpoint: Endpoint) -> None:
    async def arrive() -> None:
        await cl.ChatSettings(settings.form()).send()
        async with _errors_shown():
            await _offer_presets(endpoint)

    async def write(message: cl.Message) -> None:
        async with _errors_shown():
            await _turn(endpoint, message)
            await _offer_presets(endpoint)

    async def check(values: dict[str, str | None]) -> None:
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
    except UserError as error:  # It may quote the model.
        await cl.ErrorMessage(markdown.verbatim(str(error))).send()


async def _offer_presets(endpoint: Endpoint) -> None:
    """Once: a visitor who came before the model was ready gets them after the first reply."""
    if cl.user_session.get("offered"):
        return
    if presets := await asyncio.to_thread(endpoint.presets):
        options = [cl.ModeOption(id=_NO_PRESET, name="No preset", default=True)]
        options += [cl.ModeOption(id=name, name=name) for name in presets]
        await cl.context.emitter.set_modes([cl.Mode(id="preset", name="Preset", options=options)])
    cl.user_session.set("offered", True)


async def _turn(endpoint: Endpoint, message: cl.Message) -> None:
    """A turn enters the history only once it has its reply, so one that failed can be sent again."""
    chosen = settings.read(cl.context.session.chat_settings)
    system = [{"role": "system", "content": chosen.system}] if chosen.system else []
    messages = [*cl.user_session.get("history", []), {"role": "user", "content": message.content}]
    body = {"messages": [*system, *messages], "truncation": "auto", **chosen.fields}
    if (preset := (message.modes or {}).get("preset", _NO_PRESET)) != _NO_PRESET:
        body["preset"] = preset
        chosen.remarks.insert(0, f"Preset {preset}")
    reply = await _stream(endpoint, body, chosen.remarks)
    cl.user_session.set("history", [*messages, {"role": "assistant", "content": reply}])


async def _stream(endpoint: Endpoint, body: dict[str, object], remarks: list[str]) -> str:
    message = cl.Message("")
    reasoning, reply = _Growing(cl.Step(name="reasoning", type="tool", parent_id=message.parent_id)), _Growing(message)
    cut = False
    try:
        async with aclosing(endpoint.chat_async(body)) as pieces:
            async for piece in pieces:
                await reasoning.add(piece.reasoning)
                await reply.add(piece.text)
                cut |= piece.finish_reason == "length"
    except (UserError, asyncio.CancelledError):
        if reply.text:
            await reply.end(markdown.verbatim(reply.text) + markdown.caption(["unfinished, and not in the history"]))
        raise
    finally:
        if reasoning.text:
            await reasoning.end(markdown.verbatim(reasoning.text))
    if cut:
        remarks = [*remarks, "cut off by the token limit"]
    elif not reply.text.strip():
        remarks = [*remarks, "the reply is empty"]
    await reply.end(markdown.answer(reply.text) + markdown.caption(remarks))
    return reply.text


class _Growing:
    """Text on the page that is still being written."""

    def __init__(self, element: cl.Message | cl.Step) -> None:
        self._element = element
        self.text = self._shown = ""

    async def add(self, more: str) -> None:
        if more:
            self.text += more
            await self._show(markdown.unfinished(self.text))

    async def end(self, whole: str) -> None:
        await self._show(whole)
        await self._element.send()

    async def _show(self, whole: str) -> None:
        shown, self._shown = self._shown, whole
        await self._element.stream_token(whole.removeprefix(shown), is_sequence=not whole.startswith(shown))
