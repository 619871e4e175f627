"""A conversation as clients send it, made into one that chat templates take."""

import hashlib

import msgspec
from msgspec import structs

from textgen_runtime.server.engine.messages import joined
from textgen_runtime.server.engine.template import NOTHING, Takes
from textgen_runtime.server.request import Function, Message, ToolCall, has_calls, role_of

_MAX_VALUES = 200_000  # in one call's arguments, whose decoding takes many times their size in memory
_ID_LENGTH = 9


def tidied(messages: list[Message], template: Takes) -> list[Message]:
    """Returns the messages with at most one system message, which leads, and with calls that an engine can render."""
    if "system" in map(role_of, messages[1:]):
        system = joined(*(message for message in messages if message.role == "system"))
        messages = [system, *(message for message in messages if message.role != "system")]
    if not has_calls(messages):
        return messages
    return [_renderable(each, template) if each.tool_calls or each.tool_call_id else each for each in messages]


def needs(messages: list[Message]) -> Takes:
    """Returns what a template must take to show this conversation's calls and results."""
    if not has_calls(messages):
        return NOTHING
    needed = NOTHING
    unanswered: set[str | None] = set()
    previous = None
    for message in messages:
        if message.role == "tool":
            needed |= Takes.CALLS
            if message.tool_call_id not in unanswered:
                needed |= Takes.UNPAIRED_CALLS
            if message.images:  # they move to a message of the user's
                needed |= Takes.USER_AFTER_RESULT
            unanswered.discard(message.tool_call_id)
        elif unanswered:
            needed |= Takes.UNPAIRED_CALLS
        elif previous == "tool" and message.role == "user":
            needed |= Takes.USER_AFTER_RESULT
        if message.tool_calls:
            needed |= Takes.CALLS
            if len(message.tool_calls) > 1:
                needed |= Takes.PARALLEL_CALLS
            if message.content:
                needed |= Takes.TEXT_BESIDE_CALLS
            unanswered = {call.id for call in message.tool_calls}
        previous = message.role
    return needed


def _renderable(message: Message, template: Takes) -> Message:
    rename = str if Takes.ANY_CALL_ID in template else _short_id
    calls = [
        ToolCall(rename(call.id), Function(call.function.name, _as_object(call.function.arguments)))
        for call in message.tool_calls or ()
    ]
    answered = message.tool_call_id and rename(message.tool_call_id)
    return structs.replace(message, tool_calls=calls or None, tool_call_id=answered)


def _short_id(call_id: str) -> str:
    """The same on every turn, so that the prompt's beginning stays in the engine's cache."""
    return hashlib.sha256(call_id.encode()).hexdigest()[:_ID_LENGTH]


def _as_object(arguments: str) -> str:
    """Engines refuse arguments that are no JSON object, as a cut call's are, and would do so on every later turn.

    An object is encoded anew, since engines decode it before they render it and an escape could hide a control token.
    """
    if sum(map(arguments.count, ",[{")) <= _MAX_VALUES:
        try:
            return msgspec.json.encode(msgspec.json.decode(arguments.strip() or "{}", type=dict)).decode()
        except (msgspec.DecodeError, RecursionError):
            pass
    return msgspec.json.encode({"unparsed_arguments": arguments}).decode()
