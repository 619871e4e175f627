"""POST /v1/responses, without state: the caller sends the whole conversation each time."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.server.request import Conversation, Function, Message, ToolCall
from textgen_runtime.server.routes import messages, spellings
from textgen_runtime.server.routes.body import NULL, OPTIONAL, read_body
from textgen_runtime.server.routes.fields import GenerationFields
from textgen_runtime.server.routes.messages import ChatMessage, FunctionSpec, Part, ToolChoice, ToolName
from textgen_runtime.server.routes.responses_format import Response, ResponsesFormat
from textgen_runtime.server.routes.route import Route, Visit

_STATEFUL = ("previous_response_id", "conversation", "background", "prompt")


class InputItem(Struct):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[Part] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    output: str | list[Part] | None = None


class ResponsesTool(Struct):
    type: str
    name: ToolName | None = None
    description: str | None = None
    parameters: Raw = OPTIONAL
    strict: bool | None = None


class TextOptions(Struct, forbid_unknown_fields=True):  # or a schema one level too high would be dropped
    format: spellings.ResponseFormat | None = None
    verbosity: str | None = None


class ReasoningOptions(Struct):
    effort: str | None = None


class ResponsesRequest(GenerationFields, kw_only=True):
    input: str | Annotated[list[InputItem], Meta(min_length=1)]
    instructions: str | None = None
    tools: list[ResponsesTool] | None = None
    tool_choice: ToolChoice = None
    parallel_tool_calls: bool | None = None
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    metadata: dict[str, str] | None = None
    # Clients ask for this so that they can send reasoning back, which a stateless service does not need.
    include: list[Literal["reasoning.encrypted_content"]] | None = None


async def handle(visit: Visit) -> None:
    body, unknown = read_body(visit.exchange.body, ResponsesRequest)
    body.refuse_several()
    for name in _STATEFUL:
        if bytes(unknown.pop(name, NULL)) not in (b"null", b"false"):
            cause = f"{name} is not supported: this service stores nothing, so send the whole conversation in input"
            raise ApiError("unsupported_parameter", cause, name)
    request = body.request(
        [Conversation(_messages(body))],
        unknown,
        own={
            "reasoning_effort": body.reasoning and body.reasoning.effort,
            "verbosity": body.text and body.text.verbosity,
        },
        tools=messages.tools(_functions(body.tools or []), body.tool_choice, body.parallel_tool_calls),
        text_format=body.text.format if body.text else None,
    )
    choice = body.tool_choice
    if isinstance(choice, messages.NamedChoice) and request.tools:
        echoed: object = {"type": "function", "name": request.tools.offered[0].name}
    else:
        echoed = choice or "auto"
    shell = Response(
        model=body.model or visit.served_name,
        instructions=body.instructions,
        max_output_tokens=request.settings.max_tokens,
        metadata=body.metadata or {},
        parallel_tool_calls=body.parallel_tool_calls is not False,
        temperature=body.temperature,
        top_p=body.top_p,
        tool_choice=echoed,
        tools=list(body.tools or ()),
    )
    await visit.answer(request, ResponsesFormat(shell))


def _functions(tools: list[ResponsesTool]) -> list[FunctionSpec]:
    functions = []
    for index, tool in enumerate(tools):
        messages.refuse_hosted(tool.type, index)
        functions.append(FunctionSpec(_required(tool.name, f"tools[{index}].name"), tool.description, tool.parameters))
    return functions


def _messages(body: ResponsesRequest) -> list[Message]:
    turns = [Message("system", body.instructions)] if body.instructions else []
    if isinstance(body.input, str):
        return [*turns, Message("user", body.input)]
    for index, item in enumerate(body.input):
        field = f"input[{index}]"
        if item.type == "message":
            if item.role is None:
                raise ApiError("invalid_request", f"{field}.role: required", f"{field}.role")
            turns.append(messages.message(ChatMessage(item.role, item.content), field))
        elif item.type == "function_call":
            _add_call(turns, item, field)
        elif item.type == "function_call_output":
            output = messages.text_of(item.output or "", f"{field}.output")
            turns.append(Message("tool", output, tool_call_id=_required(item.call_id, f"{field}.call_id")))
        elif item.type != "reasoning":  # chat templates leave out the thinking of earlier turns anyway
            cause = f"{field} has the type {quoted(item.type)}: send messages, function calls and their outputs"
            raise ApiError("unsupported_parameter", cause, f"{field}.type")
    if not turns:
        raise ApiError("invalid_request", "input holds no message", "input")
    return turns


def _add_call(turns: list[Message], item: InputItem, field: str) -> None:
    """Here each call is an item; in a conversation, the calls of one turn belong to one message."""
    function = Function(_required(item.name, f"{field}.name"), item.arguments or "")
    call = messages.past_call(ToolCall(_required(item.call_id, f"{field}.call_id"), function), field)
    if not turns or turns[-1].role != "assistant" or turns[-1].tool_calls is None:
        said = turns.pop().content if turns and turns[-1].role == "assistant" else ""
        turns.append(Message("assistant", said, tool_calls=[call]))
    else:
        turns[-1].tool_calls.append(call)


def _required(value: str | None, field: str) -> str:
    if value is None:
        raise ApiError("invalid_request", f"{field}: required", field)
    return value


ROUTE = Route(
    "POST",
    "/v1/responses",
    "Respond, as in OpenAI's API, statelessly",
    handle,
    ResponsesRequest,
    Response,
    streams=True,
    task="generate",
)
