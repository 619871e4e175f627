"""Puts the worker's rows into the few shapes that are compiled.

MindSpore compiles a graph for each shape of its inputs, which takes many seconds. So only the decoding graph is used,
in which each token is a row of its own, with a position, a block table and a slot to write to. The graph writes all the
rows' keys before any row attends, so consecutive tokens of one prompt can be rows of one step, and each sees just those
before it. The number of rows is then the only thing that varies. No mask exists, so no token is ever taken for padding.
"""

import logging
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from textgen_runtime.worker.backend import Limits, Logits, Row

_log = logging.getLogger(__name__)


class Step(NamedTuple):
    """One entry for each row."""

    tokens: NDArray[np.int32]
    lengths: NDArray[np.int32]
    """The token's position, plus one."""
    tables: NDArray[np.int32]
    slots: NDArray[np.int32]


class Network(Protocol):
    def __call__(self, step: Step, wanted: slice) -> Logits:
        """Only the wanted rows leave the device. The cache has one block more than the worker knows of."""


class Steps:
    def __init__(self, network: Network, limits: Limits, sizes: Sequence[int]) -> None:
        self.limits = limits
        self._network, self._sizes = network, sorted(sizes)

    def warm_up(self) -> None:
        for size in self._sizes:
            started = time.monotonic()
            self._network(self._padding(size), slice(0, 1))
            _log.info("Steps of %d tokens are ready, after %.1f s.", size, time.monotonic() - started)

    def prefill(self, row: Row, *, every_position: bool = False) -> Logits:
        positions = [(row, position) for position in range(row.start, len(row.tokens))]
        return self._network(self._step(positions), slice(0 if every_position else len(positions) - 1, len(positions)))

    def decode(self, rows: Sequence[Row]) -> Logits:
        return self._network(self._step([(row, len(row.tokens) - 1) for row in rows]), slice(0, len(rows)))

    def _step(self, positions: Sequence[tuple[Row, int]]) -> Step:
        step = self._padding(next(size for size in self._sizes if size >= len(positions)))
        block_size = self.limits.block_size
        for at, (row, position) in enumerate(positions):
            blocks = row.blocks[: step.tables.shape[1]]
            step.tokens[at] = row.tokens[position]
            step.lengths[at] = position + 1
            step.tables[at, : len(blocks)] = blocks
            step.slots[at] = blocks[position // block_size] * block_size + position % block_size
        return step

    def _padding(self, size: int) -> Step:
        """Rows that write to the spare block and read only that."""
        spare, block_size = self.limits.blocks, self.limits.block_size
        return Step(
            tokens=np.zeros(size, np.int32),
            lengths=np.ones(size, np.int32),
            tables=np.full((size, -(-self.limits.context // block_size)), spare, np.int32),
            slots=np.full(size, spare * block_size, np.int32),
        )
