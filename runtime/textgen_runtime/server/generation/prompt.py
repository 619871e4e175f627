"""The prompt as the engine gets it: with its system prompt and tools, and typed control tokens made harmless."""

from bisect import bisect_right
from itertools import repeat
from operator import contains

import msgspec
from msgspec import structs

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine.control_tokens import ControlTokens
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.engine.template import Takes
from textgen_runtime.server.generation import history, images
from textgen_runtime.server.generation.contract import Contract, DescribedCalls
from textgen_runtime.server.record import Record
from textgen_runtime.server.request import (
    Conversation,
    Message,
    Prompt,
    Request,
    Settings,
    ToolSpec,
    content_of,
    has_images,
)

_SWITCHES = ("/no_think", "/think")


async def conversation(prompt: Conversation, settings: Settings, note: str | None, model: Model) -> Prompt:
    messages = prompt.messages
    if has_images(messages):
        messages = await images.checked(messages, model.takes_images)
    messages = history.tidied(messages, model.template)
    if settings.system_prompt and not any(message.role == "system" for message in messages):
        messages = [Message("system", settings.system_prompt), *messages]
    if model.has_chat_template:
        tokens = model.control_tokens
        return Conversation(_defused(messages, tokens), note=note and tokens.defuse(note, str))
    if prompt.template_optional:
        return "\n\n".join(message.content for message in messages)
    raise ApiError(
        "invalid_request", "this model has no chat template: use /v1/completions, or set model.chatTemplate", "messages"
    )


def _defused(messages: list[Message], tokens: ControlTokens) -> list[Message]:
    if not has_images(messages):
        return tokens.defuse(messages, list[Message])
    defused = []
    for message in messages:
        inserted = tokens.insertions(message.content)
        moved = [structs.replace(image, at=image.at + bisect_right(inserted, image.at)) for image in message.images]
        defused.append(structs.replace(tokens.defuse(structs.replace(message, images=[]), Message), images=moved))
    return defused


def raw(prompt: str | list[int], preset: Settings, model: Model) -> Prompt:
    """The caller has laid the prompt out, so only a preset that they chose may add to it; the defaults may not."""
    if isinstance(prompt, list):
        model.require_known_ids(prompt, "prompt", "send text, or ids from /tokenize")
    if preset.system_prompt is None:
        return prompt
    if isinstance(prompt, list):
        raise ApiError(
            "unsupported_parameter", "this preset has a system prompt, which needs a prompt of text", "preset"
        )
    return f"{preset.system_prompt}\n\n{prompt}"


def require_thinking_ended(prompt: Prompt) -> None:
    """For an engine that would otherwise answer a raw prompt with no constraint at all."""
    if isinstance(prompt, str) and prompt.rfind("</think>") <= prompt.rfind("<think>"):
        cause = "with its reasoning parser, this engine applies a constraint only after </think>"
        remedy = "end the raw prompt with <think></think>, or send a conversation"
        raise ApiError("unsupported_parameter", f"{cause}: {remedy}", "prompt")


def tools_note(contract: Contract, offered: list[ToolSpec]) -> str | None:
    if contract.instruction is None:
        return None
    tools = map(_described, offered)
    if not isinstance(contract, DescribedCalls):
        return "\n".join([contract.instruction, *(msgspec.json.encode(tool).decode() for tool in tools)])
    # No grammar holds the reply's beginning, so a small model would copy a listing in JSON in place of a call.
    lines = [
        f"- {tool['name']}: {tool['description']} Arguments: {msgspec.json.encode(tool['parameters']).decode()}"
        for tool in tools
    ]
    return "\n".join(["You have these tools:", *lines, contract.instruction])


def template_fields(
    request: Request, settings: Settings, model: Model, tools: list[ToolSpec], record: Record
) -> dict[str, object]:
    fields, variables = dict(request.template_fields), request.template_kwargs
    if settings.enable_thinking is not None:
        variables = thinking(settings.enable_thinking) | variables
    if variables and Takes.VARIABLES in model.template:
        fields["chat_template_kwargs"] = variables
    elif model.has_chat_template and (request.template_kwargs or request.settings.enable_thinking is not None):
        record.notify("this model's tokenizer takes no template variables, such as enable_thinking")
    if tools:
        fields["tools"] = [{"type": "function", "function": _described(tool)} for tool in tools]
    return fields and model.control_tokens.defuse(fields, dict[str, object])


def declines_thinking(prompt: Prompt, settings: Settings) -> bool:
    """Some templates close the thought for `/no_think`. Unless told, a parser then takes the answer for reasoning."""
    if not isinstance(prompt, Conversation):
        return False
    if not any(map(contains, [settings.system_prompt or "", *map(content_of, prompt.messages)], repeat("/no_think"))):
        return False
    system = [each.content for each in prompt.messages if each.role == "system"] or [settings.system_prompt or ""]
    # A user's words count only where they stand as a switch, first or last. The latest switch holds.
    said = (each.content.strip() for each in reversed(prompt.messages) if each.role == "user")
    switches = (word for text in said for word in _SWITCHES if text.startswith(word) or text.endswith(word))
    return "/no_think" in "\n".join(system) or next(switches, None) == "/no_think"


def thinking(enabled: bool) -> dict[str, object]:
    """Qwen's and GLM's templates read the first variable, DeepSeek's and Granite's the second."""
    return {"enable_thinking": enabled, "thinking": enabled}


def _described(tool: ToolSpec) -> dict[str, object]:
    parameters = msgspec.json.decode(tool.parameters or '{"type":"object","properties":{}}')
    return {"name": tool.name, "description": tool.description or "", "parameters": parameters}
