"""`describe_constraint`: tells the model the choices or the schema that it will be held to.

The description follows the last user message. All before it stays as the caller wrote it, and so stays in the engine's
prefix cache whatever the constraint.
"""

import json

from msgspec import structs

from textgen_runtime.constraints.types import UNSPACED_SCRIPTS, Description, Kind
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.generation import context
from textgen_runtime.server.request import Conversation, Settings, content_of

WORDING = {
    Kind.CHOICE: "Answer with exactly one of: {}",
    Kind.SCHEMA: "Answer in JSON, of this form:\n{}",
}
ANSWER_BESIDE_TOOLS = 'An "answer" has this form:\n{}'

_SEARCHED = 16_000  # characters at each end of a conversation, which is where instructions stand
_OCCURRENCES = 50  # of one term, that are looked at
_ROOM_FOR_A_REPLY = 4096


def is_known(description: Description, prompt: Conversation) -> bool:
    """Whether the conversation already has each of the description's terms, in any case, and not as part of a word."""
    text = "\n".join(map(content_of, prompt.messages))
    searched = (text if len(text) < 2 * _SEARCHED else f"{text[:_SEARCHED]}\n{text[-_SEARCHED:]}").casefold()
    if description.is_json and "json" not in searched and "{" not in searched:
        return False  # a text may well mention a name and an age without asking for them
    return all(_has(searched, term) or _has(searched, json.dumps(term)[1:-1]) for term in description.terms)


async def added(note: str, call: EngineCall, asked: Settings, engine: Engine, model: Model) -> EngineCall | None:
    """The fitted call with the note, or None if the context has too little room for it."""
    assert isinstance(call.prompt, Conversation)
    prompt = _with(model.control_tokens.defuse(note, str), call.prompt)
    call = structs.replace(call, prompt=prompt)
    window = context.window(asked, model.context_length)
    if window is None:
        return call
    # Over about a quarter of the context, an outline costs more than the answer, and tempts a model to fill it all in.
    if len(note) > window and call.lowered and call.lowered.description and call.lowered.description.is_json:
        return None

    limit = call.settings.max_tokens
    kept = limit if limit and limit == asked.max_tokens else min(window // context.REPLY_SHARE, _ROOM_FOR_A_REPLY)
    if context.most_tokens(call, model) + max(kept, limit or 0) <= window:
        return call
    room = window - await context.length(call, engine)
    if room < kept:
        return None
    return structs.replace(call, settings=structs.replace(call.settings, max_tokens=limit and min(limit, room)))


def _with(note: str, prompt: Conversation) -> Conversation:
    if prompt.note:  # Beside tools it goes with them. As the last word, it would talk the model out of calling one.
        return structs.replace(prompt, note=f"{prompt.note}\n{note}")
    messages = list(prompt.messages)
    last = max((at for at, message in enumerate(messages) if message.role == "user"), default=len(messages) - 1)
    messages[last] = structs.replace(messages[last], content=f"{messages[last].content}\n\n{note}")
    return structs.replace(prompt, messages=messages)


def _has(text: str, term: str) -> bool:
    term, at = term.strip().casefold(), -1
    for _ in range(_OCCURRENCES):
        if (at := text.find(term, at + 1)) < 0:
            break
        end = at + len(term)
        if not (_one_word(text[max(at - 1, 0) : at], term[:1]) or _one_word(term[-1:], text[end : end + 1])):
            return True
    return False


def _one_word(*neighbours: str) -> bool:
    return all(each.isalnum() and each < UNSPACED_SCRIPTS for each in neighbours)
