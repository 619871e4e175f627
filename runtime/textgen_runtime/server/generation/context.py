"""Fits a call into the model's context, or into the caller's `max_length`. The engine counts the tokens."""

from msgspec import structs

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.request import Conversation, Settings

REPLY_SHARE = 4  # with no token limit that could fit, truncation leaves a quarter of the window for the reply


def window(settings: Settings, context_length: int | None) -> int | None:
    """The most tokens in prompt and reply together. SGLang refuses to fill its context to the last token."""
    return min(filter(None, (settings.max_length, context_length and context_length - 1)), default=None)


async def fit(call: EngineCall, engine: Engine, context_length: int | None) -> tuple[EngineCall, int]:
    """The call as it fits, and how many messages were dropped. Most calls are not measured: the engine refuses them."""
    settings, prompt = call.settings, call.prompt
    truncating = settings.truncation == "auto" and isinstance(prompt, Conversation)
    open_ended = settings.max_tokens is None and not isinstance(prompt, Conversation)  # engines would stop at 16
    if not (truncating or open_ended or settings.max_length):
        return call, 0
    most = window(settings, context_length)
    if most is None:
        raise ApiError(
            "unsupported_parameter", "the engine does not say its context length: set max_length", "max_length"
        )

    used, dropped = len(await engine.tokenize(call)), 0
    limit = settings.max_tokens or most
    budget = most - (limit if limit < most else most // REPLY_SHARE)
    if truncating and isinstance(prompt, Conversation) and used > budget:
        call, used, dropped = await _truncate(call, prompt, used, budget, engine)
    if used >= most:
        bound = "max_length" if most == settings.max_length else "the model's context"
        what = "the system message and the last turn have" if truncating else "the prompt has"
        message = f"{what} {used} tokens, which leaves no room for a reply in {bound} of {most}"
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
        length = len(await engine.tokenize(shorter))
        if length <= budget or middle == len(starts) - 1:
            best = shorter, length, len(messages) - len(kept)
        low, high = (low, middle) if length <= budget else (middle + 1, high)
    return best
