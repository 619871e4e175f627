"""What a chat template takes, found by having the engine render small conversations and looking for their words."""

from enum import Flag, auto

import msgspec
from msgspec import Raw

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.wire import InternalEngineError
from textgen_runtime.server.request import ONE_TOKEN, Conversation, Function, Message, ToolCall


class Takes(Flag):
    SYSTEM = auto()
    VARIABLES = auto()
    """`chat_template_kwargs`, which Mistral's tokenizer refuses."""
    TOOLS = auto()
    CALLS = auto()
    """Past calls and their results, beside tools."""
    CALLS_WITHOUT_TOOLS = auto()
    ANY_CALL_ID = auto()
    """Mistral's want nine letters and digits."""
    PARALLEL_CALLS = auto()
    TEXT_BESIDE_CALLS = auto()
    USER_AFTER_RESULT = auto()
    SYSTEM_BEFORE_RESULT = auto()
    """Some put the system message into the last message, and only if that is the user's."""
    UNPAIRED_CALLS = auto()
    """A call that has no result, and a result that has no call."""


NOTHING = Takes(0)


_PARAMETERS = {"type": "object", "properties": {"animal": {"type": "string", "description": "Its name."}}}
_TOOL = {"name": "feed", "description": "Feeds an okapi.", "parameters": _PARAMETERS}
_WITH_TOOLS: dict[str, object] = {"tools": [{"type": "function", "function": _TOOL}]}
_FIRST, _SECOND = "call00001", "call00002"
_ASK, _DONE = Message("user", "Hi"), Message("assistant", "Done.")
_ANIMALS = ("zebra", "walrus", "lemur", "heron")


def _calls(animals: dict[str, str], text: str = "") -> Message:
    made = [ToolCall(key, Function("feed", f'{{"animal":"{animal}"}}')) for key, animal in animals.items()]
    return Message("assistant", text, tool_calls=made)


def _result(key: str, animal: str) -> Message:
    return Message("tool", animal, tool_call_id=key)


def _round(key: str, argument: str = "zebra", result: str = "walrus") -> list[Message]:
    return [_ASK, _calls({key: argument}), _result(key, result)]


_TWO_ROUNDS = [*_round(_FIRST), _DONE, *_round(_SECOND, "lemur", "heron")]
_PARALLEL = [_calls({_FIRST: "zebra", _SECOND: "lemur"}), _result(_FIRST, "walrus"), _result(_SECOND, "heron")]
_HISTORIES = {
    Takes.CALLS: _TWO_ROUNDS,
    Takes.ANY_CALL_ID: _round("c_1"),
    Takes.PARALLEL_CALLS: [_ASK, *_PARALLEL],
    Takes.TEXT_BESIDE_CALLS: [_ASK, _calls({_FIRST: "zebra"}, "At once."), _result(_FIRST, "walrus")],
    Takes.USER_AFTER_RESULT: [*_round(_FIRST), _ASK],
    Takes.SYSTEM_BEFORE_RESULT: [Message("system", "lemur"), *_round(_FIRST)],
    Takes.UNPAIRED_CALLS: [_ASK, _calls({_FIRST: "zebra"}), _ASK, _DONE, _result(_SECOND, "heron")],
}


async def examine(engine: Engine) -> Takes:
    found = {
        Takes.SYSTEM: await _shows(engine, [Message("system", "zebra"), _ASK], {}),
        Takes.VARIABLES: await _accepts(engine, {"chat_template_kwargs": {}}, {}),
        Takes.TOOLS: "okapi" in await _rendered(engine, [_ASK], _WITH_TOOLS),
        Takes.CALLS_WITHOUT_TOOLS: await _shows(engine, _TWO_ROUNDS, {}),
    }
    for feature, messages in _HISTORIES.items():
        found[feature] = await _shows(engine, messages, _WITH_TOOLS)
    return Takes(sum(feature.value for feature, taken in found.items() if taken))


async def accepts_auto(engine: Engine) -> bool:
    """vLLM and the worker refuse `tool_choice: auto` unless they have a tool parser that works."""
    return await _accepts(engine, _WITH_TOOLS, {"tool_choice": Raw(b'"auto"')})


async def _shows(engine: Engine, messages: list[Message], fields: dict[str, object]) -> bool:
    sent, text = msgspec.json.encode(messages).decode(), await _rendered(engine, messages, fields)
    return all(animal in text for animal in _ANIMALS if animal in sent)


async def _rendered(engine: Engine, messages: list[Message], fields: dict[str, object]) -> str:
    """Empty if the template refuses the conversation, which some engines report as a fault of their own."""
    try:
        tokens = await engine.tokenize(EngineCall(Conversation(messages), template_fields=fields))
    except ApiError as error:
        if error.status == 400 or isinstance(error, InternalEngineError):
            return ""
        raise
    return await engine.detokenize(tokens)


async def _accepts(engine: Engine, fields: dict[str, object], extras: dict[str, Raw]) -> bool:
    """Asks for a token, since /tokenize does not check a request as generation does."""
    try:
        await engine.generate(EngineCall(Conversation([_ASK]), ONE_TOKEN, None, fields, extras))
    except ApiError as error:
        if error.status == 400:
            return False
        raise
    return True
