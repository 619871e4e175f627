"""Warms an adapter that the engine has loaded, and proves that the engine applies it."""

import math

import msgspec
from msgspec import Raw

from textgen_crds.serving import Generation, Preset
from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.adapters import PinnedAdapter
from textgen_runtime.protocol.pod import LiveConfig
from textgen_runtime.server.engine.adapters import AdaptedEngine
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.generation.adapters import Adapters, Weights
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.request import Settings
from textgen_runtime.server.warmup.asking import FEW_TOKENS, Discarding, generate
from textgen_runtime.server.warmup.errors import WarmupError
from textgen_runtime.server.warmup.settings import run_probe

_COMPARED = EngineCall("The sea is", Settings(max_tokens=FEW_TOKENS, temperature=0), extras={"logprobs": Raw(b"1")})
_ROUNDING = 1e-4  # A prompt that is partly cached gives slightly other numbers, and the model's own may be.


async def warm_adapter(pipeline: Pipeline, pin: PinnedAdapter) -> None:
    """Asks as a caller would, unseen by callers. Raises WarmupError."""
    plain = LiveConfig(generation=Generation(presets=[Preset(name=pin.name, adapter=pin.name)]))
    try:
        await generate(
            _trying(pipeline, plain, pin), Settings(max_tokens=FEW_TOKENS), preset=pin.name, listener=Discarding()
        )
        if pipeline.config.warmup.builtin:
            await _require_effect(pipeline.engine, pin)
    except ApiError as error:
        raise WarmupError("WarmupFailed", "a request for it failed", f": {error.message}") from None
    trial = _trying(pipeline, pipeline.adapters.live, pin)
    for probe in pipeline.config.warmup.probes:
        if trial.adapters.of_preset.get(probe.preset or "") == pin.name:
            await run_probe(trial, probe)


def _trying(pipeline: Pipeline, live: LiveConfig, pin: PinnedAdapter) -> Pipeline:
    """Returns a pipeline with these settings, in which this adapter counts as warm already."""
    live = live.model_copy(update={"adapters": [pin], "fallback_adapters": []})
    trial = pipeline.under(live)
    trial.adapters = Adapters(live, {pin.id: Weights(pin.id, warm=True)})
    return trial


async def _require_effect(engine: Engine, pin: PinnedAdapter) -> None:
    """An engine skips, without a word, the modules that it does not know or cannot adapt."""
    adapted = await _logprobs(AdaptedEngine(engine, pin.id))
    if not all(map(math.isfinite, adapted)):
        raise WarmupError("WarmupFailed", "under it the model computes no numbers: check its weights for NaN")
    base = await _logprobs(engine)
    if adapted and len(adapted) == len(base) and math.dist(adapted, base) < _ROUNDING:
        cause = "it changes nothing in what the model computes, so the base model would answer in its name"
        raise WarmupError("NoEffect", f"{cause}: check that it is trained, and that the model has its target_modules")


async def _logprobs(engine: Engine) -> list[float]:
    choices = (await engine.generate(_COMPARED)).choices
    listed = ((choices and choices[0].logprobs) or {}).get("token_logprobs") or []
    return [each if isinstance(each, int | float) else math.nan for each in map(msgspec.json.decode, listed)]
