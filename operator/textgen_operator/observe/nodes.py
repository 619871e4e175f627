"""How many devices the nodes have, and by their labels how much memory. That seldom changes, so it is cached."""

import math
import time
from collections.abc import Awaitable

from textgen_crds.quantity import parse_quantity
from textgen_operator.kube.api import Api, ApiError
from textgen_operator.observe.pods import Pod, Supply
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

    async def supply(self, api: Api, pod: Pod) -> Supply | None:
        """Returns `None` unless the pod waits for a device."""
        awaited = pod.unschedulable.lacking & pod.shape.devices if pod.unschedulable and not pod.gone else set()
        if not (device := min(awaited, default=None)) or not (count := pod.shape.count_of(device)):
            return None
        if time.monotonic() - self._offers_read_at > _FRESH_OFFERS_SECONDS:
            self._offers = await _if_allowed(api.node_offers())
            self._offers_read_at = time.monotonic()
        offers = [int(parse_quantity(offer.get(device, "0"))) for offer in self._offers]
        return Supply(device, max(offers), sum(each // count for each in offers)) if any(offers) else None


async def _if_allowed(listing: Awaitable[list[dict[str, str]]]) -> list[dict[str, str]]:
    try:
        return await listing
    except ApiError as error:
        if error.status != 403:  # An operator that is confined to some namespaces may not list nodes.
            raise
        return []
