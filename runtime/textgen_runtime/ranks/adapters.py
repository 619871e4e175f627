"""Every rank's engine reads an adapter from its own pod's disk, so the front may load only what all of them have."""

import contextlib
import fcntl
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO

from textgen_runtime.protocol.adapters import Delivery


def on_all_ranks(own: Delivery | None, followers: Mapping[int, Delivery | None]) -> Delivery | None:
    """Returns rank 0's delivery once the others have theirs, or else the first failure."""
    if own and own.failure:
        return own
    for rank, delivery in followers.items():
        if delivery and (failure := delivery.failure):
            return Delivery(failure=failure.model_copy(update={"message": f"on rank {rank}: {failure.message}"}))
    return own if all(followers.values()) else None


class FollowersAdapters:
    """What a follower's fetcher has delivered to `board`, if it has a fetcher."""

    def __init__(self, board: str | None) -> None:
        self._board = Path(board) if board else None
        self._held: dict[str, IO[bytes]] = {}

    def deliveries(self, ids: Collection[str]) -> dict[str, Delivery]:
        found = {id: Delivery.read(self._board, id) for id in ids} if self._board else {}
        return {id: delivery for id, delivery in found.items() if delivery}

    def hold(self, ids: Collection[str]) -> None:
        """Keeps the fetcher from removing these, as the front does in its own pod."""
        for id in self._held.keys() - ids:
            self._held.pop(id).close()
        for id, delivery in self.deliveries(set(ids) - self._held.keys()).items():
            if self._board and delivery.folder:
                with contextlib.suppress(OSError):  # It has just been removed, and so will not be reported.
                    self._held[id] = Delivery.path(self._board, id).open("rb")
                    fcntl.flock(self._held[id], fcntl.LOCK_SH)
