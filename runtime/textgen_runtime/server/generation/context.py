"""Fits a call into the model's context, or into the caller's `max_length`. The engine counts the tokens."""

import sys

import msgspec
from msgspec import structs

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.request import Conversation, Settings

REPLY_SHARE = 4  # with no token limit that could fit, truncation leaves a quarter of the window for the reply

_TOKENS_TO_A_TURN = 32
_TOKENS_ABOUT_TOOLS = 512  # a template's own words on how to call them
_TOO_MANY = sys.maxsize


def window(settings: Settings, context_length: int | None) -> int | None:
    """The most tokens in prompt and reply together. SGLang refuses to fill its context to the last token."""
    return min(filter(None, (settings.max_length, context_length and context_length - 1)), default=None)


def most_tokens(call: EngineCall, model: Model) -> int:
    """Returns a bound on the prompt's length, so that most prompts need not be counted: no token is under a byte."""
    if isinstance(call.prompt, list):
        return len(call.prompt)
    if call.has_images:
        return _TOO_MANY
    turns = len(call.prompt.messages) if isinstance(call.prompt, Conversation) else 0
    markup = model.template_tokens + _TOKENS_TO_A_TURN * turns + _TOKENS_ABOUT_TOOLS * bool(call.template_fields)
    return len(msgspec.json.encode(call.prompt_fields())) + markup


async def length(call: EngineCall, engine: Engine) -> int:
    """Returns the prompt's tokens, or more than any context has if the engine would not count so many."""
    try:
        return await engine.count(call)
    except ApiError as error:
        if error.code != "context_length_exceeded":
            raise
        return _TOO_MANY


def needs_fitting(call: EngineCall, *, clamps_limit: bool) -> bool:
    """Most calls are not measured: if one is too long, the engine refuses it."""
    settings = call.settings
    if settings.max_length or clamps_limit:
        return True
    if isinstance(call.prompt, Conversation):
        return settings.truncation == "auto"
    return settings.max_tokens is None  # engines would stop at 16


async def fit(call: EngineCall, engine: Engine, model: Model) -> tuple[EngineCall, int]:
    """Returns the call as it fits, and how many messages were dropped."""
    settings, prompt = call.settings, call.prompt
    truncating = settings.truncation == "auto" and isinstance(prompt, Conversation)
    most = window(settings, model.context_length)
    if most is None:
        raise ApiError(
            "unsupported_parameter", "the engine does not say its context length: set max_length", "max_length"
        )

    limit = settings.max_tokens or most
    if most_tokens(call, model) + limit <= most:
        return call, 0
    used, dropped = await length(call, engine), 0
    budget = most - (limit if limit < most else most // REPLY_SHARE)
    if truncating and isinstance(prompt, Conversation) and used > budget:
        call, used, dropped = await _truncate(call, prompt, used, budget, engine)
    if used >= most:
        bound = "max_length" if most == settings.max_length else "the model's context"
        what = "the system message and the last turn have" if truncating else "the prompt has"
        size = "too many" if used == _TOO_MANY else used
        message = f"{what} {size} tokens, which leaves no room for a reply in {bound} of {most}"
        raise ApiError("context_length_exceeded", message, "max_length" if bound == "max_length" else "messages")
    room = min(most - used, limit)
    return structs.replace(call, settings=structs.replace(settings, max_tokens=room)), dropped


async def _truncate(
    call: EngineCall, prompt: Conversation, used: int, budget: int, engine: Engine
) -> tuple[EngineCall, int, int]:
    """Drop the fewest old turns that bring the call within the budget, or all but the last."""
    messages = prompt.messages
    # A turn begins with a user's message, so a tool call and its result stay or go together.
    starts = [index for index, message in enumerate(messages) if message.role == "user"][1:]
    best = call, used, 0
    low, high = 0, len(starts)
    while low < high:
        middle = (low + high) // 2
        kept = [
            message for index, message in enumerate(messages) if index >= starts[middle] or message.role == "system"
        ]
        shorter = structs.replace(call, prompt=structs.replace(prompt, messages=kept))
        size = await length(shorter, engine)
        if size <= budget or middle == len(starts) - 1:
            best = shorter, size, len(messages) - len(kept)
        low, high = (low, middle) if size <= budget else (middle + 1, high)
    return best
