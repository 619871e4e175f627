"""A conversation as an engine is sent it, laid out so that its chat template shows all of it.

This happens last, so that truncation and retries still see which message is a result and which is the user's.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec
from msgspec import Raw, structs

from textgen_runtime.server.request import Conversation, Image, Message, has_images

_GAP = "\n\n"


class Layout(NamedTuple):
    """What is left to the template. The rest is written into the text of the user's and the assistant's messages."""

    system: bool = True
    calls: bool = True


AS_GIVEN = Layout()


def laid_out(prompt: Conversation, layout: Layout) -> list[Message]:
    messages = prompt.messages
    if not layout.calls:
        messages = _with_calls_as_text(messages)
    if not layout.system and messages[0].role == "system":
        messages = _alternating([structs.replace(messages[0], role="user"), *messages[1:2]]) + messages[2:]
    if has_images(messages):
        messages = _with_images_from_the_user(messages)
    if prompt.note is not None:
        messages = [joined(Message(messages[0].role, prompt.note), messages[0]), *messages[1:]]
    return messages


def encodable(messages: list[Message]) -> Sequence[object]:
    """Returns the messages, with the content of those that have images as OpenAI's parts."""
    return list(map(_with_parts, messages)) if has_images(messages) else messages


def _with_parts(message: Message) -> object:
    if not message.images:
        return message
    parts: list[object] = []
    start = 0
    for image in message.images:
        if text := message.content[start : image.at]:
            parts.append({"type": "text", "text": text})
        parts.append({"type": "image_url", "image_url": {"url": image.source}})
        start = image.at
    if text := message.content[start:]:
        parts.append({"type": "text", "text": text})
    return {**msgspec.to_builtins(structs.replace(message, images=[])), "content": parts}


def joined(*messages: Message) -> Message:
    """Returns the last message, with the texts and the images of all."""
    texts: list[str] = []
    images: list[Image] = []
    start = 0
    for message in messages:
        images += [structs.replace(image, at=image.at + start) for image in message.images]
        if message.content:
            texts.append(message.content)
            start += len(message.content) + len(_GAP)
    return structs.replace(messages[-1], content=_GAP.join(texts), images=images)


def _with_calls_as_text(messages: list[Message]) -> list[Message]:
    """Calls are spelled as the model is asked to write new ones, and a result is the user's next message."""
    names: dict[str | None, str] = {}
    written = []
    for message in messages:
        if message.tool_calls:
            names |= {call.id: call.function.name for call in message.tool_calls}
            calls = [{"name": c.function.name, "arguments": Raw(c.function.arguments)} for c in message.tool_calls]
            text = msgspec.json.format(msgspec.json.encode({"tool_calls": calls}), indent=0).decode()
            written.append(joined(message, structs.replace(message, content=text, tool_calls=None, images=[])))
        elif message.role == "tool":
            heading = Message("user", f"The tool {names.get(message.tool_call_id, 'that was called')} returned:")
            written.append(joined(heading, Message("user", message.content, images=message.images)))
        else:
            written.append(message)
    return _alternating(written)


def _alternating(messages: list[Message]) -> list[Message]:
    """Joins neighbours of one role, which many templates refuse."""
    return [joined(*run) for _, run in groupby(messages, lambda message: message.role)]


def _with_images_from_the_user(messages: list[Message]) -> list[Message]:
    """Templates show only the user's images, so any other moves to the user's next message, or to a new one."""
    placed: list[Message] = []
    waiting: list[Image] = []
    for message in messages:
        if message.role == "user":
            placed.append(structs.replace(message, images=[*waiting, *message.images]))
            waiting = []
            continue
        if waiting and message.role == "assistant":
            placed.append(Message("user", "", images=waiting))
            waiting = []
        waiting += [structs.replace(image, at=0) for image in message.images]
        placed.append(structs.replace(message, images=[]))
    return [*placed, Message("user", "", images=waiting)] if waiting else placed
