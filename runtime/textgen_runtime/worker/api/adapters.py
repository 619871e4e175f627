"""vLLM's routes for loading and unloading a LoRA adapter. Only the front can reach them."""

import asyncio
from functools import partial
from pathlib import Path

from msgspec import Struct

from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.worker.api import requests
from textgen_runtime.worker.backend import Adaptable, AdapterError
from textgen_runtime.worker.decoding.scheduler import Scheduler


class _Order(Struct, forbid_unknown_fields=True):
    lora_name: str
    lora_path: str = ""


class AdapterRoutes:
    def __init__(self, backend: Adaptable, scheduler: Scheduler) -> None:
        self._backend = backend
        self._scheduler = scheduler
        self.loaded: set[str] = set()

    async def load(self, exchange: Exchange) -> object:
        order = requests.read(exchange.body, _Order)
        await asyncio.wrap_future(self._scheduler.between_steps(partial(self._load, order)))
        return {}

    async def unload(self, exchange: Exchange) -> object:
        order = requests.read(exchange.body, _Order)
        await asyncio.wrap_future(self._scheduler.between_steps(partial(self._unload, order.lora_name)))
        return {}

    def _load(self, order: _Order) -> None:
        if order.lora_name in self.loaded:
            raise ApiError("invalid_request", f"the adapter {quoted(order.lora_name)} is loaded already", "lora_name")
        try:
            self._backend.load_adapter(order.lora_name, Path(order.lora_path))
        except AdapterError as error:
            raise ApiError("invalid_request", str(error), "lora_path") from None
        self.loaded = self.loaded | {order.lora_name}  # The routes' thread reads it meanwhile.

    def _unload(self, name: str) -> None:
        if name not in self.loaded:
            raise ApiError("model_not_found", f"there is no adapter {quoted(name)}", "lora_name")
        self.loaded = self.loaded - {name}
        self._scheduler.end_adapter(name)
        self._backend.unload_adapter(name)
