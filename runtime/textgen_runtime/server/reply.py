"""The one reply that every route writes in its own format."""

from typing import Literal, Protocol

from msgspec import Raw, Struct

from textgen_runtime.server.request import ToolCall

FinishReason = Literal["stop", "length", "tool_calls"]

# In the route's own format, which is the engine's too: each value is a list with one entry for each token.
Logprobs = dict[str, list[Raw] | None]


class Usage(Struct, frozen=True, gc=False):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0


class Choice(Struct, frozen=True):
    text: str
    finish_reason: FinishReason
    usage: Usage
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    logprobs: Logprobs | None = None
    scores: dict[str, float] | None = None
    """The probability of each of a list's choices."""
    shortened: bool = False
    stop: str | None = None
    """The stop string that ended it."""


class Reply(Struct, frozen=True):
    choices: list[Choice]
    usage: Usage
    """Each prompt counted once, and the returned attempt of each choice."""


class Listener(Protocol):
    """Follows the choices of a streamed reply as they grow."""

    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> None: ...

    def count(self, index: int, usage: Usage) -> None:
        """The choice's usage so far, before the piece that it belongs to. Only if the request has `running_usage`."""

    def finish(self, index: int, choice: Choice) -> None:
        """The choice has passed its check, and all its text has been given to `piece`."""

    def flush(self) -> bool:
        """Send what has been given. True means: await `cleared` before giving more."""

    async def cleared(self) -> None: ...

    def admitted(self) -> None:
        """The request has its slot, and can no longer end in a 429."""
