"""Gives the engine a LoRA adapter, takes it away, and asks for generations under it."""

import os
from typing import TypeVar

import msgspec

from textgen_runtime.engines.lora import LORA
from textgen_runtime.http.client import passed_on
from textgen_runtime.protocol.adapters import is_adapter_id
from textgen_runtime.server.engine import wire
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import ChunkStream, Engine

T = TypeVar("T")


async def loaded_ids(engine: Engine) -> set[str]:
    return {card.id for card in await engine.cards() if card.id != engine.model and is_adapter_id(card.id)}


async def load(engine: Engine, id: str, folder: str) -> None:
    await _order(engine, "load_lora_adapter", {"lora_name": id, "lora_path": folder})


async def unload(engine: Engine, id: str) -> None:
    await _order(engine, "unload_lora_adapter", {"lora_name": id})


def bounded(metrics: bytes, engine: str) -> bytes:
    """Returns an engine's metrics without the one whose series multiply with its adapters."""
    name = LORA[engine].unbounded_metric if engine in LORA else None
    if not name or name not in metrics:
        return metrics
    return b"".join(line for line in metrics.splitlines(keepends=True) if name not in line)


async def _order(engine: Engine, route: str, fields: dict[str, str]) -> None:
    support = LORA[engine.dialect.name]
    key = support.key_variable and os.getenv(support.key_variable)
    outer = passed_on.set(f"authorization: Bearer {key}\r\n".encode() if key else b"")
    try:
        status, body = await engine.fetch(f"{support.routes}/{route}".encode(), msgspec.json.encode(fields))
    finally:
        passed_on.reset(outer)
    if status != 200:
        raise wire.failure(status, body)


class AdaptedEngine(Engine):
    """The engine as a request for one adapter sees it. No call through it can reach the base model.

    The connections, and the counts that the watchdog reads, remain those of the engine itself.
    """

    def __init__(self, base: Engine, id: str) -> None:
        support = LORA[base.dialect.name]
        self.dialect, self.model, self._http = base.dialect, base.model, base._http
        self._base = base
        self._adapted = support.model.format(base=base.model, id=id)
        self._native = {support.native_field or "model": id}

    async def generate(self, call: EngineCall, model: str | None = None) -> wire.Chunk:
        return await self._base.generate(call, self._adapted)

    def stream(self, call: EngineCall, model: str | None = None, *, running_usage: bool = False) -> ChunkStream:
        return self._base.stream(call, self._adapted, running_usage=running_usage)

    async def compute(self, path: bytes, fields: dict[str, object], shape: type[T]) -> T:
        return await self._base.compute(path, {**fields, **self._native}, shape)
