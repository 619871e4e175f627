"""MindFormers' `InferAttention` for a CPU, where MindSpore lacks its kernels for rotating, caching and attending.

The compiled graph calls back into NumPy here. That keeps a sequence's length out of the graph's shapes, so a step costs
what its rows' real lengths do, and the pool takes memory only where it has been written to.
"""

from itertools import pairwise

import numpy as np
from mindspore import nn, ops
from numpy.typing import NDArray

from textgen_runtime.engines.mindformers_models import Llama

_Floats = NDArray[np.float32]
_Ints = NDArray[np.int32]


class CpuAttention(nn.Cell):
    def __init__(self, llama: Llama, blocks: int, block_size: int) -> None:
        super().__init__()
        self.attend = ops.Custom(_Layer(llama, blocks, block_size).attend, _as_query, _as_query, "pyfunc")

    def construct(  # type: ignore[no-untyped-def]  # MindSpore compiles this from its source.
        self, query, key, value, lengths, tables, slots, freqs_cis, mask, prefix_keys_values=None, q_seq_lens=None
    ):
        return self.attend(query, key, value, lengths, tables, slots, freqs_cis[0], freqs_cis[1])


def _as_query(query: object, *_: object) -> object:
    return query


class _Layer:
    def __init__(self, llama: Llama, blocks: int, block_size: int) -> None:
        self._heads = (llama.kv_heads, llama.head_size)
        self._keys, self._values = (np.zeros((blocks, block_size, *self._heads), np.float32) for _ in range(2))

    def attend(
        self,
        query: _Floats,
        key: _Floats,
        value: _Floats,
        lengths: _Ints,
        tables: _Ints,
        slots: _Ints,
        cos: _Floats,
        sin: _Floats,
    ) -> _Floats:
        rows, (kv_heads, size) = len(slots), self._heads
        self._keys.reshape(-1, kv_heads, size)[slots] = _rotated(key.reshape(rows, -1, size), cos, sin)
        self._values.reshape(-1, kv_heads, size)[slots] = value.reshape(rows, -1, size)
        queries = _rotated(query.reshape(rows, -1, size), cos, sin).reshape(rows, kv_heads, -1, size) * size**-0.5
        # A prompt's rows share one table, and attend together.
        changes = np.flatnonzero((tables[1:] != tables[:-1]).any(axis=1)) + 1
        parts = [self._over(tables[a], queries[a:b], lengths[a:b]) for a, b in pairwise([0, *changes, rows])]
        return np.concatenate(parts).reshape(query.shape)

    def _over(self, table: _Ints, queries: _Floats, lengths: _Ints) -> _Floats:
        """`queries` and the result are (rows, KV heads, heads that share one, head size)."""
        rows, kv_heads, shared, size = queries.shape
        longest = int(lengths.max())
        blocks = table[: -(-longest // self._keys.shape[1])]
        keys, values = (pool[blocks].reshape(-1, kv_heads, size)[:longest] for pool in (self._keys, self._values))
        scores = queries.transpose(1, 0, 2, 3).reshape(kv_heads, -1, size) @ keys.transpose(1, 2, 0)
        if rows > 1:
            np.copyto(scores, -np.inf, where=np.arange(longest) >= lengths.repeat(shared)[:, None])
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed: _Floats = weights @ values.transpose(1, 0, 2) / weights.sum(axis=-1, keepdims=True)
        return mixed.reshape(kv_heads, rows, shared, size).transpose(1, 0, 2, 3)


def _rotated(heads: _Floats, cos: _Floats, sin: _Floats) -> _Floats:
    half = heads.shape[-1] // 2
    turned = np.concatenate([-heads[..., half:], heads[..., :half]], axis=-1)
    rotated: _Floats = heads * cos[:, None] + turned * sin[:, None]
    return rotated
