"""What a model generates before it gets traffic, and before changed settings do.

An engine compiles kernels and starts its grammar back end on first use, which makes a first request several times
slower than the next. The requests here go through the same pipeline as a user's, so they also prove it.
"""

import asyncio
import re
import time

from textgen_crds.serving import Generation, Probe
from textgen_runtime.constraints.types import Busy, Constraint, ConstraintError, Kind
from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.protocol.pod import CONFIG_REJECTED, PROBE_FAILED, LiveConfig, Problem
from textgen_runtime.server.concurrency import first
from textgen_runtime.server.engine.wire import InternalEngineError
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.record import Record
from textgen_runtime.server.reply import Choice, Logprobs
from textgen_runtime.server.request import UNSET, Conversation, Message, Request, Settings

_PROMPT = "Is the sea salty?"
_FEW_TOKENS = 4
_PROBE_TOKENS = 256
_BATCH = 4
_FAULTS_TO_BLAME_SETTINGS = 3
_TOKEN_LIMITS = ("maxTokens", "maxCompletionTokens", "maxNewTokens")

# Each has only short answers, none of which a model would give unless the engine enforced the constraint.
_CONSTRAINTS = (
    Constraint(Kind.CHOICE, '["是的", "不是"]'),
    Constraint(Kind.REGEX, "[xy][0-9]"),
    Constraint(
        Kind.SCHEMA, '{"type":"object","properties":{"a":{"type":"boolean"}},"required":["a"],"maxProperties":1}'
    ),
    Constraint(Kind.GRAMMAR, 'root ::= "(" ("1" | "2") ")"'),
)
_UNAIDED = Settings(max_tokens=48, temperature=0, enable_thinking=False, describe_constraint=False)


class WarmupError(Exception):
    """The summary is fit for a log. The detail follows it in the status, and may quote the engine or a reply."""

    def __init__(self, reason: str, summary: str, detail: str = "") -> None:
        self.summary = summary
        self.detail = detail
        self.problem = Problem(reason=reason, message=summary + detail)


class BadSettings(WarmupError):
    """A failure that waiting will not mend."""


class _EngineFault(WarmupError):
    """A 500 from the engine, which does not say whether the request was to blame."""


class _Discarding:
    """A listener that notes only that the reply has begun."""

    def __init__(self) -> None:
        self.begun = asyncio.Event()

    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> None:
        self.begun.set()

    def finish(self, index: int, choice: Choice) -> None: ...

    def admitted(self) -> None: ...

    async def cleared(self) -> None: ...

    def flush(self) -> bool:
        return False


async def warm_engine(pipeline: Pipeline) -> None:
    """Runs the built-in requests, under none of the user's settings. Raises WarmupError."""
    bare = pipeline.under(LiveConfig())
    few = Settings(max_tokens=_FEW_TOKENS)
    step = "a streamed request"
    try:
        await _generate(bare, few, listener=_Discarding())
        step = "a batch"
        await _generate(bare, Settings(temperature=0.7, top_p=0.9).over(few), n=_BATCH)
        for constraint in _CONSTRAINTS:
            step = f"a request with a {constraint.kind} constraint"
            choice = await _generate(bare, Settings(constraint=constraint).over(_UNAIDED))
            if choice.finish_reason == "length" and not choice.reasoning and not choice.text.startswith("{"):
                raise WarmupError("WarmupFailed", f"the engine ignored the constraint of {step}: check engine.name")
    except ApiError as error:
        raise WarmupError("WarmupFailed", f"{step} failed", f": {error.message}") from None


async def check_settings(pipeline: Pipeline, live: LiveConfig) -> None:
    """Generates under `live`, unseen by callers. Raises BadSettings, or WarmupError if there is no verdict for now."""
    trial, warmup = pipeline.under(live), pipeline.config.warmup
    await lower_constraints(trial)
    for attempt in range(1, _FAULTS_TO_BLAME_SETTINGS + 1):
        try:
            for preset in (None, *(trial.presets.named if warmup.builtin else ())):
                await _exercise(trial, live.generation, preset)
            for probe in warmup.probes:
                await _probe(trial, probe)
            return
        except _EngineFault as fault:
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
        await _generate(pipeline, Settings(max_tokens=_FEW_TOKENS), preset=preset)
        if settings.max_tokens:
            # Whether a limit fits is for the engine to say, which it has done by its first token.
            to_blame, listener = _TOKEN_LIMITS, _Discarding()
            await first(_generate(pipeline, UNSET, preset=preset, listener=listener), listener.begun.wait())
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
        raise _failure("WarmupFailed", summary, error, settings) from None


async def _probe(pipeline: Pipeline, probe: Probe) -> None:
    layered = _layered(pipeline, probe.preset)
    settings = Settings(temperature=0, max_tokens=layered.max_tokens or _PROBE_TOKENS)
    try:
        choice = await _generate(pipeline, settings, prompt=probe.prompt, preset=probe.preset)
    except ApiError as error:
        raise _failure(PROBE_FAILED, f"probe {probe.name} failed", error, layered) from None
    if probe.expect_regex and not re.search(probe.expect_regex, choice.text):
        cut = ", cut by the token limit" if choice.finish_reason == "length" else ""
        got = f" and got {quoted(_redacted(choice.text, layered), 300)}{cut}"
        raise BadSettings(PROBE_FAILED, f"probe {probe.name} expected {quoted(probe.expect_regex)}", got)


async def _generate(
    pipeline: Pipeline,
    settings: Settings,
    *,
    prompt: str = _PROMPT,
    preset: str | None = None,
    n: int = 1,
    listener: _Discarding | None = None,
) -> Choice:
    conversation = Conversation([Message("user", prompt)], template_optional=True)
    request = Request(prompts=[conversation], settings=settings, preset=preset, n=n)
    reply = await pipeline.run(request, Record("", "", time.monotonic(), {}), listener)
    return reply.choices[0]


def _layered(pipeline: Pipeline, preset: str | None) -> Settings:
    return pipeline.presets.named.get(preset or "", UNSET).over(pipeline.presets.defaults)


def _field(generation: Generation, preset: str | None, names: tuple[str, ...]) -> str | None:
    """The path in the spec of whichever of these fields applies to a request with this preset."""
    layers = [
        (f"generation.presets[{preset}]", each.model_dump()) for each in generation.presets if each.name == preset
    ]
    layers.append(("generation.defaults", generation.defaults.model_dump()))
    return next((f"{path}.{name}" for path, fields in layers for name in names if fields[name]), None)


def _failure(reason: str, summary: str, error: ApiError, settings: Settings) -> WarmupError:
    detail = f": {_redacted(error.message, settings)}"
    if error.status in (400, 422):
        return BadSettings(reason, summary, detail)
    return (_EngineFault if isinstance(error, InternalEngineError) else WarmupError)(reason, summary, detail)


def _redacted(text: str, settings: Settings) -> str:
    return text.replace(settings.system_prompt, "<systemPrompt>") if settings.system_prompt else text
