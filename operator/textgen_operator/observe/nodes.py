"""The labels of the nodes, which tell how much memory their devices have. They seldom change, so they are cached."""

import math
import time

from textgen_operator.kube.api import Api, ApiError
from textgen_runtime.config.fit.check import labelled_memory

_FRESH_SECONDS = 300


class Nodes:
    def __init__(self) -> None:
        self._labels: list[dict[str, str]] = []
        self._read_at = -math.inf

    async def device_memory(self, api: Api, accelerator: str) -> int | None:
        if time.monotonic() - self._read_at > _FRESH_SECONDS:
            try:
                self._labels = await api.node_labels()
            except ApiError as error:
                if error.status != 403:  # An operator that is confined to some namespaces may not list nodes.
                    raise
            self._read_at = time.monotonic()
        return labelled_memory(accelerator, self._labels)
