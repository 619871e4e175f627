"""POST /v1/text-generation: a prompt in, a text out."""

from typing import Annotated

from msgspec import Meta, Struct

from textgen_runtime.server.reply import Choice, FinishReason, Logprobs, Reply
from textgen_runtime.server.request import Conversation, Message
from textgen_runtime.server.routes.body import read_body
from textgen_runtime.server.routes.fields import GenerationFields
from textgen_runtime.server.routes.openai import TokenUsage
from textgen_runtime.server.routes.route import Route, Visit
from textgen_runtime.server.routes.stream import Format, event


class TextRequest(GenerationFields, kw_only=True):
    prompt: Annotated[str, Meta(min_length=1)]
    raw: bool | None = None


class Text(Struct, omit_defaults=True):
    text: str
    finish_reason: FinishReason | None
    usage: TokenUsage | None = None
    reasoning: str = ""
    choice_scores: dict[str, float] | None = None
    shortened: bool = False


class TextFormat(Format):
    def whole(self, reply: Reply) -> Text:
        (choice,) = reply.choices
        return _finished(choice, choice.text, choice.reasoning)

    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> bytes:
        return event(Text(text, None, reasoning=reasoning))

    def finish(self, index: int, choice: Choice) -> bytes:
        return event(_finished(choice, "", ""))


def _finished(choice: Choice, text: str, reasoning: str) -> Text:
    return Text(text, choice.finish_reason, TokenUsage.of(choice.usage), reasoning, choice.scores, choice.shortened)


async def handle(visit: Visit) -> None:
    body, unknown = read_body(visit.exchange.body, TextRequest)
    body.refuse_several()
    prompt = body.prompt if body.raw else Conversation([Message("user", body.prompt)], template_optional=True)
    await visit.answer(body.request([prompt], unknown), TextFormat())


ROUTE = Route(
    "POST", "/v1/text-generation", "Answer one prompt", handle, TextRequest, Text, streams=True, task="generate"
)
