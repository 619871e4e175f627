"""The one request that every route becomes."""

from operator import attrgetter
from typing import Literal

from msgspec import Raw, Struct, structs

from textgen_runtime.constraints.types import Constraint

# For `map`, which goes through a long conversation several times faster than a comprehension does.
role_of, content_of, _images_of, _calls_of = map(attrgetter, ("role", "content", "images", "tool_calls"))


class Settings(Struct, frozen=True, gc=False):
    """The fields that a request, a preset and the defaults can each set. None is unset."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    do_sample: bool | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    max_tokens: int | None = None
    """0 asks only for the echo of a raw prompt, which is how a prompt is scored."""
    max_length: int | None = None
    stop: list[str] | None = None
    enable_thinking: bool | None = None
    truncation: Literal["auto", "disabled"] | None = None
    stop_on_loop: bool | None = None
    system_prompt: str | None = None
    constraint: Constraint | None = None
    describe_constraint: bool | None = None
    allow_leading_space: bool | None = None
    choice_scores: bool | None = None
    on_limit: Literal["cut", "finish"] | None = None

    def over(self, lower: "Settings") -> "Settings":
        """These settings, with those of `lower` where they are unset."""
        if lower == UNSET:
            return self
        if self.do_sample and lower.temperature == 0:
            lower = structs.replace(lower, temperature=1.0)  # or the lower layer would undo do_sample
        pairs = zip(structs.astuple(self), structs.astuple(lower), strict=True)
        return Settings(*[theirs if ours is None else ours for ours, theirs in pairs])


UNSET = Settings()
ONE_TOKEN = Settings(max_tokens=1, temperature=0)
"""The least that an engine can be asked for."""


class Function(Struct, frozen=True):
    name: str
    arguments: str


class ToolCall(Struct, frozen=True):
    id: str
    function: Function
    type: Literal["function"] = "function"


class Image(Struct, frozen=True):
    source: str
    """As the caller sent it: a `data:` URL, or bare base64. Anything else is refused before the engine sees it."""
    at: int
    """How many characters of its message's content come before it."""
    field: str
    """Where it stands in the caller's request, for an error to name."""


class Message(Struct, frozen=True, omit_defaults=True):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    images: list[Image] = []
    """In their order."""


def has_images(messages: list[Message]) -> bool:
    return any(map(_images_of, messages))


def has_calls(messages: list[Message]) -> bool:
    """Whether there is a tool call, or the result of one."""
    return any(map(_calls_of, messages)) or "tool" in map(role_of, messages)


class Conversation(Struct, frozen=True):
    messages: list[Message]
    template_optional: bool = False
    """A model with no chat template gets the messages as plain text, rather than the caller an error."""
    note: str | None = None
    """Opens whichever message comes first: not every template takes a system message, and some have a default one."""


Prompt = Conversation | str | list[int]


class ToolSpec(Struct, frozen=True):
    name: str
    description: str | None
    parameters: str | None
    """A JSON Schema, as the caller wrote it."""
    strict: bool = False
    """Whether a schema that cannot be read in full is refused even where the model may choose not to call it."""


class Tools(Struct, frozen=True):
    offered: list[ToolSpec]
    """Those that the model may call. Where the caller allows only some of its tools, the others are left out."""
    required: bool
    """Whether the reply must be calls. A named choice is one offered tool, required and not parallel."""
    parallel: bool


class Request(Struct, frozen=True, kw_only=True):
    prompts: list[Prompt]
    settings: Settings = UNSET
    model: str | None = None
    preset: str | None = None
    n: int = 1
    """Choices for each prompt."""
    stream: bool = False
    running_usage: bool = False
    """Whether the listener is told each choice's usage as it grows."""
    tools: Tools | None = None
    default_max_tokens: int | None = None
    """The route's own limit, where no layer of settings has one."""
    clamps_limit: bool = False
    """Whether the caller's own token limit is cut to what the context has left, as one that it did not send is."""
    constraint_field: str | None = None
    """How the caller spelled the constraint."""
    purpose: str = ""
    """What the caller says that a response format is for, which is meant for the model."""
    template_kwargs: dict[str, object] = {}
    """Variables for the chat template."""
    template_fields: dict[str, object] = {}
    """Other fields that the engine hands to the chat template."""
    extras: dict[str, Raw] = {}
    """Fields that go to the engine as they came."""
