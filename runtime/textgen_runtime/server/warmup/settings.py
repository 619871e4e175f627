"""Tries the user's generation settings, presets and probes on the model."""

import re

from textgen_crds.serving import Generation, Probe
from textgen_runtime.constraints.types import Busy, ConstraintError
from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.protocol.pod import CONFIG_REJECTED, PROBE_FAILED, LiveConfig
from textgen_runtime.server.concurrency import first
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.request import UNSET, Settings
from textgen_runtime.server.warmup import pooling, proofs
from textgen_runtime.server.warmup.asking import FEW_TOKENS, Discarding, generate
from textgen_runtime.server.warmup.errors import BadSettings, EngineFault, WarmupError, failure, redacted

_PROBE_TOKENS = 256
_FAULTS_TO_BLAME_SETTINGS = 3
_TOKEN_LIMITS = ("maxTokens", "maxCompletionTokens", "maxNewTokens")


async def check_settings(pipeline: Pipeline, live: LiveConfig) -> None:
    """Generates under `live`, unseen by callers. Raises BadSettings, or WarmupError if there is no verdict for now."""
    if pipeline.config.task != "generate":
        await pooling.check_settings(pipeline, live)
        return
    trial, warmup = pipeline.under(live), pipeline.config.warmup
    await lower_constraints(trial)
    # An adapter holds up no settings. Until it is warm, its presets are tried on the model, and its probes wait for it.
    adapters = trial.adapters
    cold = {preset for preset, name in adapters.of_preset.items() if not adapters.is_warm(adapters.pins.get(name))}
    adapters.of_preset = {preset: name for preset, name in adapters.of_preset.items() if preset not in cold}
    for attempt in range(1, _FAULTS_TO_BLAME_SETTINGS + 1):
        try:
            for preset in (None, *(trial.presets.named if warmup.builtin else ())):
                await _exercise(trial, live.generation, preset)
            if warmup.builtin:
                await proofs.require_content(trial)
            for probe in (each for each in warmup.probes if each.preset not in cold):
                await run_probe(trial, probe)
            return
        except EngineFault as fault:
            # The settings are to blame if the engine keeps failing with them, and working without them.
            await _exercise(pipeline.under(LiveConfig()), Generation(), None)
            if attempt == _FAULTS_TO_BLAME_SETTINGS:
                raise BadSettings(fault.problem.reason, fault.summary, fault.detail) from None


async def lower_constraints(pipeline: Pipeline) -> None:
    """Raises as `check_settings` does, and needs no engine."""
    named = {f"preset {name}": settings for name, settings in pipeline.presets.named.items()}
    for where, settings in {"generation.defaults": pipeline.presets.defaults, **named}.items():
        try:
            if settings.constraint:
                await pipeline.constraints.lower(settings.constraint)
        except Busy as error:
            raise WarmupError("WarmupFailed", f"the constraint of {where}: {error}") from None
        except ConstraintError as error:
            raise BadSettings(CONFIG_REJECTED, f"the constraint of {where}: {error}") from None


async def _exercise(pipeline: Pipeline, generation: Generation, preset: str | None) -> None:
    """Asks as a caller who sets nothing would, but reads only the first few tokens."""
    step = f"preset {preset}" if preset else "a plain request"
    settings = _layered(pipeline, preset)
    to_blame: tuple[str, ...] = ()
    try:
        await generate(pipeline, Settings(max_tokens=FEW_TOKENS), preset=preset)
        if settings.max_tokens:
            # Whether a limit fits is for the engine to say, which it has done by its first token.
            to_blame, listener = _TOKEN_LIMITS, Discarding()
            await first(generate(pipeline, UNSET, preset=preset, listener=listener), listener.begun.wait())
    except ApiError as error:
        # The user's constraint was not made for our prompt, and a reply that fails it has warmed the engine too.
        if error.code == "constraint_violation":
            return
        if error.code == "context_length_exceeded" and not to_blame:
            to_blame = ("maxLength",) if error.param == "max_length" else ("systemPrompt",)
        summary = f"{step} failed"
        if error.status == 400 and (field := _field(generation, preset, to_blame)):
            misfit = f"does not fit the model's context of {pipeline.model.context_length} tokens"
            summary = f"{field} {'is too small' if error.param == 'max_length' else misfit}, so {summary}"
        raise failure("WarmupFailed", summary, error, settings) from None


async def run_probe(pipeline: Pipeline, probe: Probe) -> None:
    layered = _layered(pipeline, probe.preset)
    settings = Settings(temperature=0, max_tokens=layered.max_tokens or _PROBE_TOKENS)
    try:
        choice = await generate(pipeline, settings, prompt=probe.prompt, preset=probe.preset)
    except ApiError as error:
        raise failure(PROBE_FAILED, f"probe {probe.name} failed", error, layered) from None
    if probe.expect_regex and not re.search(probe.expect_regex, choice.text):
        cut = ", cut by the token limit" if choice.finish_reason == "length" else ""
        got = f" and got {quoted(redacted(choice.text, layered), 300)}{cut}"
        raise BadSettings(PROBE_FAILED, f"probe {probe.name} expected {quoted(probe.expect_regex)}", got)


def _layered(pipeline: Pipeline, preset: str | None) -> Settings:
    return pipeline.presets.named.get(preset or "", UNSET).over(pipeline.presets.defaults)


def _field(generation: Generation, preset: str | None, names: tuple[str, ...]) -> str | None:
    """The path in the spec of whichever of these fields applies to a request with this preset."""
    layers = [
        (f"generation.presets[{preset}]", each.model_dump()) for each in generation.presets if each.name == preset
    ]
    layers.append(("generation.defaults", generation.defaults.model_dump()))
    return next((f"{path}.{name}" for path, fields in layers for name in names if fields[name]), None)
