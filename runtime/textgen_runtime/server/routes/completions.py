"""POST /v1/completions."""

import secrets
from typing import Annotated

from msgspec import Meta, Struct

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.reply import Choice, FinishReason, Logprobs, Reply
from textgen_runtime.server.request import Prompt
from textgen_runtime.server.routes.body import read_body
from textgen_runtime.server.routes.fields import GenerationFields, StreamOptions, TokenId
from textgen_runtime.server.routes.openai import ChoicesFormat, Envelope
from textgen_runtime.server.routes.route import Route, Visit

_DEFAULT_MAX_TOKENS = 16  # OpenAI's

RawPrompts = str | list[str | TokenId | list[TokenId]]


class CompletionRequest(GenerationFields, kw_only=True):
    prompt: RawPrompts
    max_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    echo: bool | None = None
    logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    stream_options: StreamOptions | None = None


class CompletionChoice(Struct, omit_defaults=True):
    index: int
    text: str
    logprobs: Logprobs | None
    finish_reason: FinishReason | None
    choice_scores: dict[str, float] | None = None
    shortened: bool = False


class CompletionFormat(ChoicesFormat):
    def whole(self, reply: Reply) -> Envelope[CompletionChoice]:
        choices = [
            CompletionChoice(at, each.text, each.logprobs, each.finish_reason, each.scores, each.shortened)
            for at, each in enumerate(reply.choices)
        ]
        return self.envelope(choices, reply.usage)

    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> bytes:
        return self.chunk(index, CompletionChoice(index, text, logprobs, None))

    def finish(self, index: int, choice: Choice) -> bytes:
        end = CompletionChoice(index, "", None, choice.finish_reason, choice.scores, choice.shortened)
        return self.chunk(index, end)


def raw_prompts(given: RawPrompts, field: str) -> list[Prompt]:
    """One text, one list of token ids, or a list of either."""
    items = [given] if isinstance(given, str) else given
    several: list[Prompt] = [item for item in items if not isinstance(item, int)]
    ids = [item for item in items if isinstance(item, int)]
    if several and ids:
        raise ApiError("invalid_request", f"{field} mixes token ids with whole prompts", field)
    if not all(several or [ids]):
        raise ApiError("invalid_request", f"{field} is empty", field)
    return several or [ids]


async def handle(visit: Visit) -> None:
    body, unknown = read_body(visit.exchange.body, CompletionRequest)
    if body.max_tokens == 0 and not body.echo:
        cause = "max_tokens: 0 asks for nothing: raise it, or send echo: true to score the prompt"
        raise ApiError("invalid_request", cause, "max_tokens")
    model = body.model or visit.served_name
    form = CompletionFormat(f"cmpl-{secrets.token_hex(12)}", "text_completion", model, body.stream_options)
    request = body.request(
        raw_prompts(body.prompt, "prompt"),
        unknown,
        own={"echo": body.echo or None, "logprobs": body.logprobs},
        running_usage=form.running_usage,
        default_max_tokens=_DEFAULT_MAX_TOKENS,
    )
    await visit.answer(request, form)


ROUTE = Route(
    "POST",
    "/v1/completions",
    "Continue a text, as in OpenAI's API",
    handle,
    CompletionRequest,
    Envelope[CompletionChoice],
    streams=True,
    task="generate",
)
