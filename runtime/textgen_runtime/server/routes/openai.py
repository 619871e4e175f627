"""What OpenAI's chat and completions replies have in common."""

import time
from typing import Generic, Self, TypeVar

from msgspec import Struct

from textgen_runtime.server.reply import Reply, Usage
from textgen_runtime.server.routes.fields import StreamOptions
from textgen_runtime.server.routes.stream import DONE, Format, event

C = TypeVar("C")


class Cached(Struct):
    cached_tokens: int


class Reasoned(Struct):
    reasoning_tokens: int


class TokenUsage(Struct, omit_defaults=True):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: Cached | None = None
    completion_tokens_details: Reasoned | None = None

    @classmethod
    def of(cls, usage: Usage) -> Self:
        return cls(
            usage.prompt_tokens,
            usage.completion_tokens,
            usage.prompt_tokens + usage.completion_tokens,
            Cached(usage.cached_tokens) if usage.cached_tokens else None,
            Reasoned(usage.reasoning_tokens) if usage.reasoning_tokens else None,
        )


class Envelope(Struct, Generic[C], omit_defaults=True):
    id: str
    object: str
    created: int
    model: str
    choices: list[C]
    usage: TokenUsage | None = None


class ChoicesFormat(Format):
    def __init__(self, id: str, kind: str, model: str, options: StreamOptions | None) -> None:
        self._head = (id, kind, int(time.time()), model)
        self._include_usage = bool(options and options.include_usage)
        self.running_usage = bool(options and options.continuous_usage_stats)
        self._counts: dict[int, Usage] = {}

    def count(self, index: int, usage: Usage) -> None:
        self._counts[index] = usage

    def chunk(self, index: int, choice: object) -> bytes:
        return event(self.envelope([choice], self._counts.get(index, Usage()) if self.running_usage else None))

    def envelope(self, choices: list[C], usage: Usage | None = None) -> Envelope[C]:
        return Envelope(*self._head, choices, TokenUsage.of(usage) if usage else None)

    def closing(self, reply: Reply) -> bytes:
        return event(self.envelope([], reply.usage)) + DONE if self._include_usage else DONE
