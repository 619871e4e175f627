"""How many devices the nodes have, and by their labels how much memory. That seldom changes, so it is cached."""

import math
import time
from collections.abc import Awaitable

from textgen_crds.quantity import parse_quantity
from textgen_operator.kube.api import Api, ApiError
from textgen_runtime.config.fit.check import labelled_memory

_FRESH_SECONDS = 300
_FRESH_OFFERS_SECONDS = 60


class Nodes:
    def __init__(self) -> None:
        self._labels: list[dict[str, str]] = []
        self._offers: list[dict[str, str]] = []
        self._read_at = self._offers_read_at = -math.inf

    async def device_memory(self, api: Api, accelerator: str) -> int | None:
        if time.monotonic() - self._read_at > _FRESH_SECONDS:
            self._labels = await _if_allowed(api.node_labels())
            self._read_at = time.monotonic()
        return labelled_memory(accelerator, self._labels)

    async def devices(self, api: Api, resource: str) -> tuple[int, ...]:
        """Returns how many of these devices each node has that has any."""
        if time.monotonic() - self._offers_read_at > _FRESH_OFFERS_SECONDS:
            self._offers = await _if_allowed(api.node_offers())
            self._offers_read_at = time.monotonic()
        return tuple(filter(None, (int(parse_quantity(offer.get(resource, "0"))) for offer in self._offers)))


async def _if_allowed(listing: Awaitable[list[dict[str, str]]]) -> list[dict[str, str]]:
    try:
        return await listing
    except ApiError as error:
        if error.status != 403:  # An operator that is confined to some namespaces may not list nodes.
            raise
        return []
