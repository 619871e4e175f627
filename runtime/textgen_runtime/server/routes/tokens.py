"""POST /tokenize and /detokenize, as in vLLM, on any engine."""

from typing import Annotated

from msgspec import Meta, Struct

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.request import Prompt
from textgen_runtime.server.routes import messages, tools
from textgen_runtime.server.routes.body import read_body
from textgen_runtime.server.routes.fields import GenerationFields, TokenId
from textgen_runtime.server.routes.messages import ChatMessage
from textgen_runtime.server.routes.route import Route, Visit
from textgen_runtime.server.routes.tools import ChatTool, ToolChoice


class TokenizeRequest(GenerationFields, kw_only=True):
    prompt: str | None = None
    messages: Annotated[list[ChatMessage], Meta(min_length=1)] | None = None
    tools: list[ChatTool] | None = None
    tool_choice: ToolChoice = None
    parallel_tool_calls: bool | None = None


class Tokens(Struct):
    count: int
    max_model_len: int | None
    tokens: list[int]


class DetokenizeRequest(Struct):
    tokens: list[TokenId]
    model: str | None = None


class Detokenized(Struct):
    prompt: str


async def tokenize(visit: Visit) -> None:
    """Counts the prompt that generation would send: with the preset's system prompt, the tools and the schema."""
    body, unknown = read_body(visit.exchange.body, TokenizeRequest)
    if (body.prompt is None) == (body.messages is None):
        raise ApiError("invalid_request", "send one of prompt and messages", "prompt")
    prompt: Prompt = body.prompt or ""
    offered = None
    if body.messages:
        prompt = messages.conversation(body.messages)
        offered = tools.in_chat(body.tools, body.tool_choice, body.parallel_tool_calls)
    async with visit.measuring(body.request([prompt], unknown, tools=offered)) as (engine, call):
        ids = await engine.tokenize(call)
    visit.reply(Tokens(len(ids), visit.pipeline.model.context_length, ids))


async def detokenize(visit: Visit) -> None:
    body, _ = read_body(visit.exchange.body, DetokenizeRequest)
    visit.pipeline.preset_for(body.model, None)
    async with visit.pipeline.admitted() as engine:
        visit.reply(Detokenized(await engine.detokenize(body.tokens) if body.tokens else ""))


ROUTES = (
    Route("POST", "/tokenize", "The tokens of a text or a conversation", tokenize, TokenizeRequest, Tokens),
    Route("POST", "/detokenize", "The text of a list of tokens", detokenize, DetokenizeRequest, Detokenized),
)
