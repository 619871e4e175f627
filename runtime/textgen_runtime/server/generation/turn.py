"""A prompt and its answer as tokens, for the calls that begin inside the model's turn."""

from msgspec import Raw, structs

from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.model import THINKING_ENDS, THINKING_OPENS, Model
from textgen_runtime.server.engine.template import Takes
from textgen_runtime.server.generation.prompt import thinking
from textgen_runtime.server.request import Conversation, Message

_ENDING_TOKENS = 8  # a tag, and the line breaks after it


async def before_answer(engine: Engine, model: Model, call: EngineCall, reasoning: str | None = None) -> list[int]:
    """The prompt up to where the answer begins, which is after any thinking: this, or what the template opened."""
    tokens = await engine.tokenize(call)
    if not (model.thinks and isinstance(call.prompt, Conversation)):
        return tokens
    ending = (await engine.detokenize(tokens[-_ENDING_TOKENS:])).rstrip()
    opened = ending.endswith(THINKING_OPENS)
    if ending.endswith(THINKING_ENDS) or (reasoning is None and not opened):
        return tokens
    thought = f"{(reasoning or '').strip()}\n{THINKING_ENDS}\n\n"
    return tokens + await of_text(engine, model, thought if opened else f"{THINKING_OPENS}\n{thought}")


async def of_text(engine: Engine, model: Model, text: str) -> list[int]:
    """The tokens of a text that follows another. Given it alone, SentencePiece would put a space before it."""
    known = len(model.line_break)
    tokens = await engine.tokenize_text(f"\n{text}")
    if tokens[:known] == model.line_break:
        return tokens[known:]
    return await engine.tokenize_text(text)


def answered(call: EngineCall, model: Model, answer: str, extras: dict[str, Raw]) -> EngineCall:
    """Returns the conversation with this answer as its last message, for a prompt that tokens cannot stand for."""
    assert isinstance(call.prompt, Conversation)
    messages = [*call.prompt.messages, Message("assistant", model.control_tokens.defuse(answer, str))]
    extras = {**extras, "add_generation_prompt": Raw(b"false")}
    return structs.replace(call, prompt=structs.replace(call.prompt, messages=messages), lowered=None, extras=extras)


def continuing(call: EngineCall, model: Model, beginning: str) -> EngineCall:
    """Returns a call that goes on from this beginning of an answer, with no more thinking."""
    if beginning:
        call = answered(
            call, model, beginning, {**passed_on(call, "logit_bias"), "continue_final_message": Raw(b"true")}
        )
    if model.thinks and Takes.VARIABLES in model.template:
        given = call.template_fields.get("chat_template_kwargs")
        variables = (given if isinstance(given, dict) else {}) | thinking(enabled=False)
        call = structs.replace(call, template_fields={**call.template_fields, "chat_template_kwargs": variables})
    return call


def passed_on(call: EngineCall, *names: str) -> dict[str, Raw]:
    """These extras, and those that say whose cache and queue the call uses. A chat's others would be refused."""
    return {name: call.extras[name] for name in ("cache_salt", "priority", *names) if name in call.extras}
