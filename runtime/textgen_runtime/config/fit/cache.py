"""One device's share of a model's KV cache."""

import bisect
import math
from dataclasses import dataclass

from textgen_runtime.engines.memory import MemoryRules
from textgen_runtime.models.profile import Dimensions

CONTEXT_STEP = 1024
_STATES = 2  # Beside a request's own state, the one from which a later request may go on.


@dataclass(frozen=True, slots=True, kw_only=True)
class Cache:
    """Each size is for all the layers of its kind."""

    full_bytes: int
    """For every token of a request."""
    window_bytes: int = 0
    """For each of its last `window` tokens."""
    window: int = 0
    state_bytes: int = 0
    """For a request of any length."""
    state_page: int = 0
    """The unit in which the engine gives out recurrent states, if it does so in pages."""

    @property
    def token_bytes(self) -> int:
        return self.full_bytes + self.window_bytes

    def request_bytes(self, tokens: int) -> int:
        return self.full_bytes * tokens + self.window_bytes * min(tokens, self.window) + self.state_bytes

    def longest_context(self, room: int, below: int) -> int:
        lengths = range(CONTEXT_STEP, below, CONTEXT_STEP)
        return bisect.bisect_right(lengths, room, key=self.request_bytes) * CONTEXT_STEP


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """What the spec and the engine decide about the cache."""

    width: int
    """Bytes of a value in the model's dtype."""
    cache_width: int
    tensor: int
    stages: int
    prefill_tokens: int
    """A window's layer also holds the piece of a prompt that is being read."""
    rules: MemoryRules


def cache_of(shape: Dimensions, layout: Layout) -> Cache | None:
    """Returns `None` where config.json does not give the dimensions."""
    window, recurrent = shape.window_layers or 0, shape.recurrent_layers or 0
    full = max(0, (shape.layers or 0) - window - recurrent) if shape.full_layers is None else shape.full_layers
    full, window, recurrent = (math.ceil(count / layout.stages) for count in (full, window, recurrent))
    full_values, window_values = _values(shape, layout.tensor)
    state_width = 4 if shape.state_is_float32 else layout.width
    state = ((shape.convolution_values or 0) * layout.width + (shape.state_values or 0) * state_width) // layout.tensor
    if not (full_values if full + window else state):
        return None

    group = _group_size([count for count in (full, window, recurrent) if count]) if layout.rules.pads_layers else 1
    full, window, recurrent = (math.ceil(count / group) * group for count in (full, window, recurrent))
    full_bytes = full * full_values * layout.cache_width + (shape.packed_bytes or 0) // layout.stages
    window_bytes = window * window_values * layout.cache_width
    if not layout.rules.pages_windows:
        full_bytes, window_bytes = full_bytes + window_bytes, 0
    return Cache(
        full_bytes=full_bytes,
        window_bytes=window_bytes,
        window=(shape.sliding_window or 0) + layout.prefill_tokens,
        state_bytes=_STATES * recurrent * state,
        state_page=group * state if layout.rules.pads_layers else 0,
    )


def _values(shape: Dimensions, tensor: int) -> tuple[int, int]:
    """Returns what one token takes in a full layer, and in one with a window."""
    if shape.kv_lora_rank:  # Latent attention keeps one vector for all heads, so every device has the whole of it.
        return (shape.kv_lora_rank + (shape.rope_head_size or 0),) * 2
    heads, key = shape.kv_heads or 0, shape.head_size or 0
    head = key + (shape.value_size or key)
    # With more devices than KV heads, each still holds a whole head.
    window_heads = math.ceil((shape.window_kv_heads or heads) / tensor)
    return math.ceil(heads / tensor) * head, window_heads * (shape.window_head_values or head)


def _group_size(counts: list[int]) -> int:
    """vLLM takes the rarest kind's count, or the commonest's where the two are close."""
    return max(counts) if max(counts) < 1.5 * min(counts) else min(counts)
