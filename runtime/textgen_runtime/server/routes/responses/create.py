"""POST /v1/responses."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from textgen_runtime.http import budget
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.request import Conversation, Message
from textgen_runtime.server.routes import extras, spellings, tools
from textgen_runtime.server.routes.body import read_body
from textgen_runtime.server.routes.fields import GenerationFields
from textgen_runtime.server.routes.responses import items
from textgen_runtime.server.routes.responses.format import Response, ResponsesFormat
from textgen_runtime.server.routes.responses.items import InputItem
from textgen_runtime.server.routes.responses.toolbox import ResponsesTool, Toolbox
from textgen_runtime.server.routes.route import Route, Visit
from textgen_runtime.server.routes.tools import ChosenTools, ToolChoice, ToolReference

_REFUSED = {
    **dict.fromkeys(
        ("previous_response_id", "conversation"), "this service stores nothing, so send the whole conversation in input"
    ),
    **dict.fromkeys(
        ("background", "background_options"), "this service stores nothing, so wait for the reply or stream it"
    ),
    "prompt": "this service stores no prompts, so send instructions or choose a preset",
    "context_management": 'send truncation: "auto" to drop old turns',
    "access_programs": "this service has none, so leave it out",
}
# They concern hosted tools, which are refused, and how the provider caches images and stores responses.
_HARMLESS = ("max_tool_calls", "image", "storage_routing")
_LOGPROBS = "message.output_text.logprobs"
_ECHOES = 4  # Two opening events repeat the instructions, tools and metadata, and are held as made and as sent.


class TextOptions(Struct, forbid_unknown_fields=True):  # or a schema one level too high would be dropped
    format: spellings.ResponseFormat | None = None
    verbosity: str | None = None


# Only the first adds anything. The others are parts of what a stateless service without hosted tools never returns.
Included = Literal[
    "message.output_text.logprobs",
    "reasoning.encrypted_content",
    "message.input_image.image_url",
    "code_interpreter_call.outputs",
    "computer_call_output.output.image_url",
    "file_search_call.results",
    "web_search_call.action.sources",
    "web_search_call.results",
]


class ResponsesRequest(GenerationFields, kw_only=True):
    input: str | Annotated[list[InputItem], Meta(min_length=1)]
    instructions: str | None = None
    tools: list[ResponsesTool] | None = None
    tool_choice: ToolChoice = None
    parallel_tool_calls: bool | None = None
    text: TextOptions | None = None
    metadata: dict[str, str] | None = None
    include: list[Included] | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    store: bool | None = None


async def handle(visit: Visit) -> None:
    body, unknown = read_body(visit.exchange.body, ResponsesRequest)
    body.refuse_several()
    unknown = extras.without(unknown, harmless=_HARMLESS, refused=_REFUSED)
    toolbox = Toolbox()
    toolbox.add(body.tools or [], "tools")
    with_logprobs = body.top_logprobs or _LOGPROBS in (body.include or ())
    request = body.request(
        [Conversation(_messages(body, toolbox))],
        unknown,
        own={"logprobs": True, "top_logprobs": body.top_logprobs or 0} if with_logprobs else None,
        tools=tools.chosen(toolbox.declared, body.tool_choice, body.parallel_tool_calls, toolbox.names),
        text_format=body.text.format if body.text else None,
    )
    if body.store:
        visit.record.notify("store has no effect: this service stores nothing")
    if toolbox.left_out_search:
        visit.record.notify("the model was not offered web_search: this service runs no tools")
    shell = Response(
        model=body.model or visit.served_name,
        instructions=body.instructions,
        max_output_tokens=request.settings.max_tokens,
        metadata=body.metadata or {},
        parallel_tool_calls=body.parallel_tool_calls is not False,
        temperature=body.temperature,
        top_p=body.top_p,
        tool_choice=_echoed(body.tool_choice),
        tools=[_on_one_line(tool) for tool in body.tools or ()],
    )
    if body.stream:
        budget.current.get().take(_ECHOES * len(msgspec.json.encode(shell)))
    await visit.answer(request, ResponsesFormat(shell, toolbox.addresses))


def _messages(body: ResponsesRequest, toolbox: Toolbox) -> list[Message]:
    turns = [Message("system", body.instructions)] if body.instructions else []
    turns += [Message("user", body.input)] if isinstance(body.input, str) else items.conversation(body.input, toolbox)
    if not turns:
        raise ApiError("invalid_request", "input holds no message", "input")
    return turns


def _on_one_line(tool: ResponsesTool) -> Raw:
    """A schema is the caller's own text, and a line break in it would end an event's data."""
    return Raw(msgspec.json.format(msgspec.json.encode(tool), indent=-1))


def _echoed(choice: ToolChoice) -> object:
    """In this API's spelling, even if it came in chat's."""
    if not isinstance(choice, ChosenTools):
        return choice or "auto"
    if choice.type != "allowed_tools":
        return _reference(choice)
    allowed = choice.allowed()
    return {"type": choice.type, "mode": allowed.mode, "tools": [*map(_reference, allowed.tools)]}


def _reference(to: ToolReference) -> dict[str, str]:
    return {"type": to.type, "name": to.named} | ({"namespace": to.namespace} if to.namespace else {})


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
