"""Makes the next attempt at a choice differ from the one that failed."""

import math
import random

import msgspec
from msgspec import structs

from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.control_tokens import ControlTokens
from textgen_runtime.server.reply import Choice
from textgen_runtime.server.request import Conversation, Message

_SHOWN_CHARACTERS = 4000


def reseeded(call: EngineCall, offset: int) -> EngineCall:
    """A caller's seed still decides the result, but no two choices or attempts share it."""
    if call.settings.seed is None or offset == 0:
        return call
    return structs.replace(call, settings=structs.replace(call.settings, seed=(call.settings.seed + offset) % 2**63))


def resampled(call: EngineCall, attempt: int, temperature: float) -> EngineCall:
    settings = call.settings
    # Without a seed it differs anyway, and a seed beside a long prompt can kill vLLM on a CPU.
    seed = None if settings.seed is None else random.Random(f"{settings.seed}/{attempt}").getrandbits(31)
    settings = structs.replace(
        settings,
        seed=seed,
        temperature=None if settings.temperature is None else max(settings.temperature, temperature),
        top_k=-1 if settings.top_k == 1 else settings.top_k,  # greedy by another name
    )
    return structs.replace(call, settings=settings)


def with_feedback(
    call: EngineCall, failed: Choice, violation: str, context: int | None, tokens: ControlTokens
) -> EngineCall:
    """Shows the model what was wrong, where the prompt is a conversation of whole turns and there is room."""
    if not isinstance(call.prompt, Conversation) or "continue_final_message" in call.extras:
        return call
    said = (
        msgspec.json.encode([each.function for each in failed.tool_calls]).decode()
        if failed.tool_calls
        else failed.text
    )
    turns = [
        Message("assistant", said[:_SHOWN_CHARACTERS]),
        Message("user", f"That reply was not valid: {violation}. Reply again, with that corrected."),
    ]
    # No token is shorter than a byte, and a template spends under 32 on two turns.
    grown = failed.usage.prompt_tokens + failed.usage.completion_tokens + len(turns[1].content.encode()) + 32
    settings = call.settings
    if windows := [window for window in (context, settings.max_length) if window]:
        room = min(windows) - grown - 1
        if room < min(settings.max_tokens or math.inf, 2 * failed.usage.completion_tokens + 1):
            return call
        if settings.max_tokens:
            settings = structs.replace(settings, max_tokens=min(settings.max_tokens, room))
    messages = [*call.prompt.messages, *tokens.defuse(turns, list[Message])]
    return structs.replace(call, prompt=structs.replace(call.prompt, messages=messages), settings=settings)
