"""What the worker asks of a model: tokens in, logits out.

A back end keeps no state per request. It owns one pool of KV blocks, whose size it fixes when it loads; the worker
decides which sequence holds which block, and names them in every call. So nothing has to be released, and a back end
without a cache may ignore the blocks and run all of a row's tokens each time. All calls come from the main thread.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]
"""Of shape (rows, vocabulary). The worker may write to it, and is done with it before its next call."""


class StartError(Exception):
    """The worker cannot start. The message is one line that names the cause and the remedy."""


class AdapterError(Exception):
    """An adapter cannot be loaded. The model is as it was."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The worker's flags that concern the model. `None` leaves a choice to the back end."""

    model: Path
    device: str = "cpu"
    """`cpu`, `cuda` (which is also ROCm) or `ascend`."""
    dtype: str = "auto"
    max_model_len: int | None = None
    max_num_seqs: int | None = None
    kv_cache_tokens: int | None = None
    memory_fraction: float | None = None
    enforce_eager: bool = False
    trust_remote_code: bool = False
    enable_lora: bool = False
    max_lora_rank: int = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    vocabulary: int
    """The width of the logits, which may exceed the tokenizer's size."""
    context: int
    """The most tokens in one row. The pool must hold at least one such row."""
    batch: int
    """The most rows in one `decode`."""
    blocks: int
    """The worker uses blocks 0 to `blocks - 1`. A back end that needs one for padding keeps it beyond those."""
    block_size: int
    prefill_chunk: int
    """The most new tokens in one `prefill`."""


@dataclass(frozen=True, slots=True)
class Row:
    tokens: Sequence[int]
    """The sequence so far, from its first token."""
    start: int
    """How many of the tokens are in the cache already."""
    blocks: Sequence[int]
    """Covers all the tokens: position `p` lies in `blocks[p // block_size]`, at `p % block_size`."""
    adapter: str | None = None


class Backend(Protocol):
    @property
    def limits(self) -> Limits: ...

    def warm_up(self) -> None:
        """Compile every shape that a later call can need. Called once, before the worker listens."""

    def prefill(self, row: Row, *, every_position: bool = False) -> Logits:
        """Run `row.tokens[row.start:]`. Gives the logits after the last of them, or after each of them."""

    def decode(self, rows: Sequence[Row]) -> Logits:
        """Run each row's one new token, which is its last. The rows differ in length, and from call to call."""


@runtime_checkable
class Adaptable(Protocol):
    """What a back end does besides, if it takes LoRA adapters. A `Row` may then name one that it has loaded."""

    def load_adapter(self, name: str, folder: Path) -> None:
        """Raises `AdapterError`."""

    def unload_adapter(self, name: str) -> None: ...
