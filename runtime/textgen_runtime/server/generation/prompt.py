"""The prompt as the engine gets it: with its system prompt and tools, and typed control tokens made harmless."""

import msgspec

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.request import Conversation, Message, Prompt, Request, Settings, ToolSpec


def conversation(prompt: Conversation, settings: Settings, note: str | None, model: Model) -> Prompt:
    messages = prompt.messages
    if settings.system_prompt and not any(message.role == "system" for message in messages):
        messages = [Message("system", settings.system_prompt), *messages]
    if model.has_chat_template:
        return model.control_tokens.defuse(Conversation(messages, note=note), Conversation)
    if prompt.template_optional:
        return "\n\n".join(message.content for message in messages)
    raise ApiError(
        "invalid_request", "this model has no chat template: use /v1/completions, or set model.chatTemplate", "messages"
    )


def raw(prompt: str | list[int], preset: Settings, model: Model) -> Prompt:
    """The caller has laid the prompt out, so only a preset that they chose may add to it; the defaults may not."""
    # SGLang does not check this, and an index past the embeddings is a fatal error on the device.
    if isinstance(prompt, list) and model.vocabulary_size and max(prompt) >= model.vocabulary_size:
        cause = f"the prompt has the token id {max(prompt)}, and this model's ids end at {model.vocabulary_size - 1}"
        raise ApiError("invalid_request", f"{cause}: send text, or ids from /tokenize", "prompt")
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


def tools_note(instruction: str, offered: list[ToolSpec]) -> str:
    return "\n".join([instruction, *(msgspec.json.encode(_described(tool)).decode() for tool in offered)])


def template_fields(request: Request, settings: Settings, model: Model, *, with_tools: bool) -> dict[str, object]:
    fields = dict(request.template_fields)
    if settings.enable_thinking is not None:
        # Qwen's and GLM's templates read the first name, DeepSeek's and Granite's the second.
        thinking = {"enable_thinking": settings.enable_thinking, "thinking": settings.enable_thinking}
        fields["chat_template_kwargs"] = {**thinking, **request.template_kwargs}
    elif request.template_kwargs:
        fields["chat_template_kwargs"] = request.template_kwargs
    if with_tools and request.tools:
        fields["tools"] = [{"type": "function", "function": _described(tool)} for tool in request.tools.offered]
    return fields and model.control_tokens.defuse(fields, dict[str, object])


def _described(tool: ToolSpec) -> dict[str, object]:
    parameters = msgspec.json.decode(tool.parameters or '{"type":"object","properties":{}}')
    return {"name": tool.name, "description": tool.description or "", "parameters": parameters}
