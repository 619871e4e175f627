"""What is noted about one request on its way, for its reply headers, its metrics, its log line and its trace."""

from types import TracebackType
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from textgen_runtime.http import budget
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.reply import Choice, Usage

if TYPE_CHECKING:
    from textgen_runtime.server.tracing.spans import RequestTrace

_BYTES_TO_AN_ENTRY = 64


class Record(Struct, weakref=True):
    id: str
    route: str
    began: float
    notices: dict[str, None] = {}
    """An ordered set."""
    key: str = ""
    """The API key's name, never its value."""
    preset: str = ""
    adapter: str = ""
    constraint: str = ""
    """Its kind, never its text."""
    stream: bool = False
    queue_seconds: float = 0.0
    first_token: float | None = None
    ran_model: bool = False
    truncated: int = 0
    """Messages that were dropped to fit the context."""
    attempts: int = 0
    most_attempts: int = 0
    """At any one choice."""
    violations: int = 0
    answers: int = 0
    cut: int = 0
    """Of the answers, those that ran into their token limit."""
    shortened: int = 0
    usage: Usage | None = None
    """As the reply gives it."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    """This and the last are what the engine worked on, in all attempts, whatever became of them."""
    read_to_count: list[int] = []
    code: str = "ok"
    """`ok`, an error's code, or `disconnected`."""
    trace: "RequestTrace | None" = None

    def notify(self, notice: str) -> None:
        """Tells the caller of something that was not done as they might expect."""
        self.notices[notice] = None

    def spend(self, usage: Usage) -> None:
        self.prompt_tokens += usage.prompt_tokens
        self.completion_tokens += usage.completion_tokens

    def close(self) -> None:
        """A prompt that the model read for a count is paid for once, also if no answer followed."""
        if self.read_to_count:
            self.prompt_tokens, self.ran_model = max(self.prompt_tokens, *self.read_to_count), True

    def headers(self) -> dict[str, str]:
        headers = {}
        if self.most_attempts:
            headers["x-textgen-attempts"] = str(self.most_attempts)
        if self.truncated:
            headers["x-textgen-truncated"] = str(self.truncated)
        if self.notices:
            headers["x-textgen-notice"] = "; ".join(self.notices)
        return headers


class Attempt:
    """Accounts for one attempt at one choice, as a context manager around all of its work."""

    __slots__ = ("_record", "_span", "finish_reason", "index", "number", "usage")

    def __init__(self, record: Record, index: int, number: int) -> None:
        self._record = record
        self.index = index
        self.number = number
        """From 1."""
        self.usage = Usage()
        """Set this whether or not the attempt comes to an end."""
        self.finish_reason: str | None = None
        """Of the choice that was kept."""

    def __enter__(self) -> Self:
        record = self._record
        record.ran_model = True
        record.attempts += 1
        record.most_attempts = max(record.most_attempts, self.number)
        self._span = record.trace.begin_attempt() if record.trace else None
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._record.spend(self.usage)
        if self._span:
            self._span.end(self, self._failure(error))

    def keep(self, choice: Choice) -> None:
        """The choice has passed, and stays in memory until the reply is written. Raises ApiError if it cannot."""
        self.finish_reason = choice.finish_reason
        self._record.answers += 1
        self._record.cut += choice.finish_reason == "length"
        size = len(choice.text) + len(choice.reasoning)
        for call in choice.tool_calls:
            size += len(call.function.arguments)
        for entries in (choice.logprobs or {}).values():
            size += sum(map(len, entries or ())) + _BYTES_TO_AN_ENTRY * len(entries or ())
        budget.current.get().take(2 * size)  # as it is, and encoded

    def _failure(self, error: BaseException | None) -> str | None:
        if error is None:
            return None if self.finish_reason else "constraint_violation"
        if isinstance(error, ApiError):
            return error.code
        return "internal_error" if isinstance(error, Exception) else "cancelled"
