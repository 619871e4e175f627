"""A model's footprint set against one device's memory."""

from dataclasses import dataclass

from textgen_runtime.config.fit.footprint import Footprint, cache_room, footprint
from textgen_runtime.config.resolve import Resolved
from textgen_runtime.engines.memory import memory_rules
from textgen_runtime.protocol.weights import Inspection


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    use: Footprint
    cache_room: int | None
    """What the weights and the engine's working memory leave; negative where they do not fit themselves."""
    memory_needed: int
    """The smallest device, in whole Gi, that holds all of it with one request of the full length."""
    caches: int
    """Each data-parallel part has one."""

    @property
    def holds_one_request(self) -> bool:
        return self.cache_room is None or self.cache_room >= max(1, self.use.request_bytes)

    @property
    def cache_tokens(self) -> int | None:
        """In requests of the longest context, as vLLM counts them."""
        cache, length = self.use.cache, self.longest_context or 1
        if self.cache_room is None or cache is None:
            return None
        return max(0, self.cache_room) * length // cache.request_bytes(length) * self.caches

    @property
    def longest_context(self) -> int | None:
        if self.holds_one_request:
            return self.use.context
        cache = self.use.cache
        return cache.longest_context(self.cache_room or 0, self.use.context or 0) if cache else 0


def budget(resolved: Resolved, inspection: Inspection, memory: int | None) -> Budget:
    spec = resolved.service.spec
    use = footprint(spec, resolved.engine.extra_args, inspection)
    rules = memory_rules(spec.engine.name)
    needed = rules.memory_needed(max(1, use.request_bytes), spec.engine.memory_fraction, use.weights + use.working)
    if resolved.device.resource is None:
        room = rules.cpu_cache_bytes(resolved.engine.env) if use.needs_cache else None
    else:
        room = cache_room(spec, use, memory) if memory else None
    return Budget(use=use, cache_room=room, memory_needed=needed, caches=spec.degrees.data)


def uneven_split(resolved: Resolved, inspection: Inspection) -> str | None:
    """Why the model cannot be cut as the spec asks, if so."""
    spec, shape = resolved.service.spec, inspection.dimensions
    tensor, stages = spec.degrees.tensor, spec.degrees.pipeline
    if shape.attention_heads and shape.attention_heads % tensor:
        return f"{shape.attention_heads} attention heads do not divide among {tensor} devices"
    if shape.kv_heads and not shape.kv_lora_rank and shape.kv_heads % tensor and tensor % shape.kv_heads:
        return f"{shape.kv_heads} KV heads do not divide among {tensor} devices"
    if shape.layers and shape.layers < stages:
        return f"{shape.layers} layers do not make {stages} pipeline stages"
    sharing = tensor * spec.degrees.data
    if spec.degrees.expert and memory_rules(spec.engine.name).needs_even_experts and (shape.experts or 0) % sharing:
        return f"{shape.experts} experts do not divide among {sharing} devices"
    return None
