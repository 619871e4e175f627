"""Steps a Transformers model over a pool of KV blocks.

To the model, each call is an ordinary left-padded batch with an ordinary cache. Only the cache's `update` knows better:
it writes the new keys and values into the pool and gathers each row's own. So masks, sliding windows and the kind of
attention remain the model's business, and any decoder that keeps only keys and values works.
"""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from transformers import Cache, DynamicLayer, PreTrainedModel

from textgen_runtime.worker.backend import Limits, Logits, Row

if TYPE_CHECKING:
    from textgen_runtime.worker.backends.transformers.adapters import Adapters

# For each layer, its keys and its values, of shape (slot, head, channel).
Pool = Sequence[tuple[torch.Tensor, torch.Tensor]]

_PADDING_TOKENS = 8192  # as much as is worth attending to in vain, to save a second pass over the weights


class Network:
    """A model's forward pass, whose arguments differ between models and releases."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self.adapters: Adapters | None = None
        self.arguments = frozenset(inspect.signature(model.forward).parameters)

    def logits(
        self, tokens: torch.Tensor, cache: Cache, kept: int, adapters: Sequence[str | None] = (), **inputs: object
    ) -> torch.Tensor:
        """Of the last `kept` positions."""
        inputs["cache" if "cache" in self.arguments else "past_key_values"] = cache
        if "logits_to_keep" in self.arguments:
            inputs["logits_to_keep"] = kept
        forward = partial(self.adapters.forward, adapters) if self.adapters and any(adapters) else self.model
        with torch.inference_mode():
            return forward(input_ids=tokens, use_cache=True, **inputs).logits[:, -kept:]


class Model:
    def __init__(self, network: Network, pool: Pool, limits: Limits) -> None:
        self.limits = limits
        self._network = network
        self._pool = pool

    def warm_up(self) -> None:
        """Nothing compiles, but a model that cannot work this way should fail now."""
        self.prefill(Row([0], 0, [0]))
        self.decode([Row([0, 0], 1, [0])])

    def load_adapter(self, name: str, folder: Path) -> None:
        assert self._network.adapters
        self._network.adapters.load(name, folder)

    def unload_adapter(self, name: str) -> None:
        assert self._network.adapters
        self._network.adapters.unload(name)

    def prefill(self, row: Row, *, every_position: bool = False) -> Logits:
        return _to_numpy(self._forward([row], kept=len(row.tokens) - row.start if every_position else 1)[0])

    def decode(self, rows: Sequence[Row]) -> Logits:
        groups = list(self._alike(rows))
        logits = _to_numpy(torch.cat([self._forward([rows[at] for at in group], kept=1)[:, 0] for group in groups]))
        return logits if len(groups) == 1 else logits[np.argsort(np.concatenate(groups))]

    def _alike(self, rows: Sequence[Row]) -> Iterator[list[int]]:
        """Groups rows by length. That bounds the padding, and so what a layer gathers: about the pool's size."""
        group: list[int] = []
        longest = padding = 0
        for at in sorted(range(len(rows)), key=lambda at: -len(rows[at].tokens)):
            length = len(rows[at].tokens)
            if group and padding + longest - length > _PADDING_TOKENS:
                yield sorted(group)
                group, longest, padding = [], 0, 0
            longest = max(longest, length)
            padding += longest - length
            group.append(at)
        yield sorted(group)

    def _forward(self, rows: Sequence[Row], kept: int) -> torch.Tensor:
        """Every row has the same number of new tokens."""
        size, new = self.limits.block_size, len(rows[0].tokens) - rows[0].start
        lengths = np.array([len(row.tokens) for row in rows])
        positions = np.arange(-lengths.max(), 0) + lengths[:, None]  # negative in the padding
        # Padding reads the row's first slot: an unwritten one may hold NaN, which no mask hides.
        slots = np.stack(
            [
                np.asarray(row.blocks)[own // size] * size + own % size
                for row, own in zip(rows, positions.clip(0), strict=True)
            ]
        )

        def tensor(values: object) -> torch.Tensor:
            return torch.as_tensor(values, device=self._pool[0][0].device)

        indices = _Indices(tensor(slots[:, -new:].flatten()), tensor(slots.flatten()), slots.shape[1] - new)
        return self._network.logits(
            tensor([row.tokens[row.start :] for row in rows]),
            Cache(layers=[_PooledLayer(stores, indices) for stores in self._pool]),
            kept,
            [row.adapter for row in rows],
            position_ids=tensor(positions[:, -new:].copy()),
            attention_mask=tensor(positions >= 0),
        )


@dataclass(frozen=True, slots=True)
class _Indices:
    written: torch.Tensor
    read: torch.Tensor
    past: int


class _PooledLayer(DynamicLayer):
    def __init__(self, stores: tuple[torch.Tensor, torch.Tensor], indices: _Indices) -> None:
        super().__init__()
        self._stores = stores
        self._indices = indices

    def get_seq_length(self) -> int:
        return self._indices.past

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: object, **kwargs: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return self._through(self._stores[0], key_states), self._through(self._stores[1], value_states)

    def _through(self, store: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        """Both `new` and the result are of shape (row, head, position, channel)."""
        store.index_copy_(0, self._indices.written, new.transpose(1, 2).flatten(0, 1))
        return store.index_select(0, self._indices.read).unflatten(0, (len(new), -1)).transpose(1, 2)


def _to_numpy(logits: torch.Tensor) -> Logits:
    array: Logits = logits.float().cpu().numpy()
    return array
