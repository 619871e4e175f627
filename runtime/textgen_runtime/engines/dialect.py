"""How to talk to an engine.

Every engine speaks OpenAI's chat and completions routes, and they differ only at the edges. Those edges are data here,
so that the front has no branch on an engine's name.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from textgen_runtime.constraints.types import Lowered


class Scoring(Enum):
    """How an engine is asked for the probability of a given continuation."""

    FORCED_TOKEN = auto()
    """One call for each token, which is the only one that it may sample."""
    PROMPT_SPAN = auto()
    """One call, which returns the logprobs of the prompt's end."""
    ECHO = auto()
    """One call, which returns the logprobs of the whole prompt."""


@dataclass(frozen=True, slots=True)
class Dialect:
    name: str
    """As in the spec, and as the engine's /v1/models gives it in `owned_by`."""
    constraint_fields: Callable[[Lowered], Mapping[str, object]]
    """The request fields under which the engine enforces a lowered constraint."""
    health_path: str
    """A route that answers at once, and with a 5xx when the engine is dead."""
    progress_metrics: tuple[str, ...]
    """Counters that grow while the engine works, even on a reply that it has not begun to send."""
    scoring: Scoring
    most_stops: int = 4
    """How many stop strings one request may have, on an engine that someone else started."""
    most_stops_if_ours: int = 64
    """The same, on one that we started."""
    tokenizes_images: bool = True
    """Whether /tokenize gives all the tokens that an image becomes, and not one placeholder."""
    settings_path: str | None = None
    """A route with SGLang's `tool_call_parser` and `max_req_input_len`, which no other route tells."""
    activity_metrics: tuple[str, ...] = ()
    """Gauges that change while the engine reads a long prompt, during which no counter does."""
    no_repeat_ngram_size: bool = False
    """Whether it honours that field. vLLM and SGLang take it, and do nothing."""
