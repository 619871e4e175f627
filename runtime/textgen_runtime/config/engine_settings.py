"""An engine's settings: what the spec says, and where it is silent, what the model's profile calls for."""

import re
from collections.abc import Sequence
from dataclasses import replace

from textgen_crds.quantity import GIB, parse_quantity
from textgen_crds.service import TextGenService
from textgen_crds.spec import Spec
from textgen_runtime.config.errors import SpecError
from textgen_runtime.config.fit.footprint import cache_room, footprint
from textgen_runtime.config.task import task_of
from textgen_runtime.engines.accelerators import Device
from textgen_runtime.engines.launch import Launcher, Parsers, Settings, Version
from textgen_runtime.models.profile import Profile
from textgen_runtime.protocol.weights import Inspection

# vLLM does not start unless its cache has a page of recurrent state for each request that may run.
_SEQUENCES_ON_ANY_DEVICE, _FEWEST_SEQUENCES, _MOST_SEQUENCES = 64, 4, 256
_CHANGES_MEMORY = re.compile("--(mem.fraction|gpu.memory|max.total.tokens|kv.cache.memory)")


def version_of(spec: Spec, launcher: Launcher, image: str) -> Version | None:
    version = Version.parse(spec.engine.version) if spec.engine.version else Version.of_image(image)
    if version and version < launcher.oldest:
        raise SpecError(
            f"spec.engine: {launcher.name} {version} is older than {launcher.oldest}, the oldest supported: "
            f"use a newer image than {image}, or set engine.version to the version that it really holds"
        )
    return version


def engine_settings(
    service: TextGenService,
    inspection: Inspection | None,
    launcher: Launcher,
    version: Version | None,
    device: Device,
    extra_args: Sequence[str],
) -> Settings:
    spec, engine = service.spec, service.spec.engine
    task, profile = task_of(spec, launcher, inspection), inspection.profile if inspection else None
    usual = launcher.parsers_for(profile, version) if profile and task == "generate" else Parsers()
    settings = Settings(
        served_name=service.served_name,
        version=version,
        task=task,
        profile=profile or Profile(),
        images=profile.images and launcher.takes_images if profile else None,
        on_cpu=device.resource is None,
        dtype=_dtype(spec, device),
        quantization=engine.quantization,
        max_model_len=engine.max_model_len,
        memory_fraction=engine.memory_fraction,
        enforce_eager=engine.enforce_eager,
        cpu_offload_gib=float(parse_quantity(engine.cpu_offload)) / GIB if engine.cpu_offload else None,
        degrees=spec.degrees,
        nodes=spec.accelerator.nodes,
        is_mixture=spec.degrees.expert or not (inspection and profile) or bool(inspection.dimensions.experts),
        parsers=Parsers(_parser(engine.tool_parser, usual.tool), _parser(engine.reasoning_parser, usual.reasoning)),
        trust_remote_code=spec.model.trust_remote_code,
    )
    return _within_the_cache(settings, spec, extra_args, inspection) if inspection else settings


def _parser(chosen: str | None, usual: str | None) -> str | None:
    return None if chosen == "none" else chosen or usual


def _dtype(spec: Spec, device: Device) -> str | None:
    if device.bfloat16:
        return spec.engine.dtype
    if spec.engine.dtype == "bfloat16":
        raise SpecError(f"spec.engine.dtype: {spec.accelerator.arch} has no bfloat16: leave it out, to get float16")
    return "float32" if spec.engine.dtype == "float32" else "float16"


def _within_the_cache(settings: Settings, spec: Spec, extra_args: Sequence[str], inspection: Inspection) -> Settings:
    """Returns the settings with a context and a number of sequences that the KV cache can hold.

    Only the memory that the spec states counts: a node's label may change, or be another node's.
    """
    use = footprint(spec, extra_args, inspection)
    if use.cache is None or settings.on_cpu:
        return settings
    page = use.cache.state_page
    room = cache_room(spec, use, int(parse_quantity(spec.accelerator.memory or "0")))
    if room <= 0 or any(map(_CHANGES_MEMORY.match, extra_args)) or not use.least_weights:
        return replace(settings, max_sequences=_SEQUENCES_ON_ANY_DEVICE if page else None)
    if page:  # A running request takes several pages, so half as many as there are costs no throughput.
        settings = replace(settings, max_sequences=min(max(room // page // 2, _FEWEST_SEQUENCES), _MOST_SEQUENCES))
    # We cannot tell how much an engine saves on sliding windows, and too low a guess would take context away.
    if use.context and use.request_bytes > room and not inspection.dimensions.window_layers:
        settings = replace(settings, longest_fitting=use.cache.longest_context(room, use.context) or None)
    return settings
