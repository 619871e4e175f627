"""POST /v1/messages and /v1/messages/count_tokens."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct, structs

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.record import Record
from textgen_runtime.server.reply import Choice, Reply
from textgen_runtime.server.request import Conversation, Message, Request, Tools, ToolSpec
from textgen_runtime.server.routes import extras, tools
from textgen_runtime.server.routes.anthropic import blocks
from textgen_runtime.server.routes.anthropic.blocks import Block, Turn
from textgen_runtime.server.routes.anthropic.format import AnthropicError, AnthropicMessage, MessagesFormat
from textgen_runtime.server.routes.body import NULL, OPTIONAL, read_body
from textgen_runtime.server.routes.fields import GenerationFields
from textgen_runtime.server.routes.refusals import required, unsupported
from textgen_runtime.server.routes.route import Route, Visit
from textgen_runtime.server.routes.spellings import ResponseFormat

_REFUSED = {
    **dict.fromkeys(("container", "mcp_servers"), tools.HOSTS_NO_TOOLS),
    **dict.fromkeys(
        ("thread", "resumption"), "this service stores nothing, so send the whole conversation in messages"
    ),
    "compaction": 'send truncation: "auto" to drop old turns',
    "inference_geo": "the model runs where this service does, so leave it out",
}
# They concern the provider's caches, billing and capacity.
_HARMLESS = (
    "billing_policy",
    "cache_control",
    "diagnostics",
    "fallback_credit_token",
    "fallbacks",
    "server_timeout_minutes",
    "speed",
    "user_profile_id",
    "workspace_id",
)
_MODES: dict[str, tools.Mode] = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}
_CONTINUED: dict[str, object] = {"continue_final_message": True, "add_generation_prompt": False}


class AnthropicTool(Struct):
    type: str | None = None
    name: tools.ToolName | None = None
    description: str | None = None
    input_schema: Raw = OPTIONAL
    input_examples: Raw = OPTIONAL
    allowed_callers: list[str] | None = None
    strict: bool | None = None


class AnthropicToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: int | None = None
    display: str | None = None


class OutputConfig(Struct, forbid_unknown_fields=True):  # or a schema one level too high would be dropped
    format: ResponseFormat | None = None
    effort: str | None = None
    task_budget: Raw = OPTIONAL


class Edit(Struct):
    type: str


class ContextManagement(Struct):
    edits: list[Edit] | None = None


class MessagesRequest(GenerationFields, kw_only=True):
    messages: Annotated[list[Turn], Meta(min_length=1)]
    system: str | list[Block] | None = None
    max_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    parallel_tool_calls: bool | None = None  # OpenAI's name
    tools: list[AnthropicTool] | None = None
    tool_choice: AnthropicToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: ResponseFormat | None = None  # the earlier place of output_config.format
    context_management: ContextManagement | None = None


class TokenCount(Struct):
    input_tokens: int


async def create(visit: Visit) -> None:
    body, request = _read(visit)
    _notify(body, visit.record)
    form = MessagesFormat(
        body.model or visit.served_name,
        visit.pipeline.model.context_length,
        shows_thinking=not (body.thinking and body.thinking.display == "omitted"),
    )
    if body.max_tokens == 0:
        visit.reply(form.whole(await _warm_cache(visit, request)))
    else:
        await visit.answer(request, form)


async def _warm_cache(visit: Visit, request: Request) -> Reply:
    """An engine reads a conversation only to answer it, so it is asked for one token, which is dropped."""
    if request.stream:
        raise unsupported("stream", "with max_tokens 0 there is nothing to stream, so leave it out")
    request = structs.replace(request, settings=structs.replace(request.settings, max_tokens=1))
    reply = await visit.pipeline.run(visit.with_header_preset(request), visit.record)
    usage = structs.replace(reply.usage, completion_tokens=0)
    return Reply([Choice("", "length", usage)], usage)


async def count_tokens(visit: Visit) -> None:
    _, request = _read(visit)
    async with visit.measuring(request) as (engine, call):
        visit.reply(TokenCount(await engine.count(call)))


def _read(visit: Visit) -> tuple[MessagesRequest, Request]:
    body, unknown = read_body(visit.exchange.body, MessagesRequest)
    body.refuse_several()
    config = body.output_config or OutputConfig()
    if config.format and body.output_format:
        raise ApiError("invalid_constraint", "send one of output_config.format and output_format", "output_format")
    if body.thinking:
        body = structs.replace(body, enable_thinking=body.thinking.type != "disabled")
    messages = _messages(body)
    is_prefilled = messages[-1].role == "assistant" and not messages[-1].tool_calls
    request = body.request(
        [Conversation(messages)],
        extras.without(unknown, harmless=_HARMLESS, refused=_REFUSED),
        own={"reasoning_effort": _effort(body), **(_CONTINUED if is_prefilled else {})},
        tools=_tools(body),
        text_format=config.format or body.output_format,
        format_field="output_format" if body.output_format else "output_config.format",
        running_usage=True,  # message_start counts the input
    )
    if is_prefilled and (request.settings.constraint or (request.tools and request.tools.required)):
        cause = "the assistant's last message cannot be continued under a constraint or a forced tool"
        raise ApiError("unsupported_parameter", f"{cause}: end messages with the user's", "messages")
    # This API demands max_tokens, so its clients send one whatever the context holds.
    return body, structs.replace(request, clamps_limit=True)


def _messages(body: MessagesRequest) -> list[Message]:
    messages = blocks.conversation(body.system, body.messages)
    if messages and messages[-1] == Message("assistant", ""):
        messages.pop()
    if not messages:
        raise ApiError("invalid_request", "messages holds no content", "messages")
    return messages


def _effort(body: MessagesRequest) -> str | None:
    """The latest that was set. Unlike OpenAI's, it does not override a setting that switches thinking off."""
    configs = (*(turn.output_config for turn in reversed(body.messages)), body.output_config)
    return next((config.effort for config in configs if config and config.effort), None)


def _tools(body: MessagesRequest) -> Tools | None:
    choice = body.tool_choice or AnthropicToolChoice()
    if choice.name and choice.type != "tool":
        raise ApiError("invalid_request", 'tool_choice names a tool, so its type must be "tool"', "tool_choice.type")
    declared = (_tool(tool, f"tools[{index}]") for index, tool in enumerate(body.tools or ()))
    only = [required(choice.name, "tool_choice.name")] if choice.type == "tool" else None
    one_call = only or choice.disable_parallel_tool_use or body.parallel_tool_calls is False
    return tools.offer(declared, _MODES[choice.type], parallel=not one_call, only=only)


def _tool(tool: AnthropicTool, field: str) -> ToolSpec:
    if tool.type not in (None, "custom"):
        raise unsupported(f"{field}.type", "declare a tool with an input_schema, and run it yourself", tool.type)
    tools.require_direct(tool.allowed_callers, field)
    required(None if tool.input_schema == NULL else tool.input_schema, f"{field}.input_schema")
    examples = None if tool.input_examples == NULL else f"Examples of input: {bytes(tool.input_examples).decode()}"
    description = "\n\n".join(filter(None, (tool.description, examples)))
    return tools.spec(required(tool.name, f"{field}.name"), description, tool.input_schema, tool.strict)


def _notify(body: MessagesRequest, record: Record) -> None:
    """Clients send these with every request, so to refuse them would shut those clients out."""
    if body.thinking and body.thinking.budget_tokens:
        record.notify("thinking.budget_tokens has no effect: max_tokens bounds the thinking too")
    if body.output_config and body.output_config.task_budget != NULL:
        record.notify("output_config.task_budget has no effect: max_tokens bounds the reply")
    if body.context_management and body.context_management.edits:
        record.notify('context_management has no effect: truncation "auto" drops old turns')


ROUTES = (
    Route(
        "POST",
        "/v1/messages",
        "Chat, as in Anthropic's API",
        create,
        MessagesRequest,
        AnthropicMessage,
        streams=True,
        task="generate",
        error_body=AnthropicError.of,
        error_type=AnthropicError,
    ),
    Route(
        "POST",
        "/v1/messages/count_tokens",
        "The length of a conversation, as in Anthropic's API",
        count_tokens,
        MessagesRequest,
        TokenCount,
        task="generate",
        error_body=AnthropicError.of,
        error_type=AnthropicError,
    ),
)
