"""What a model generates before it gets traffic.

An engine compiles kernels and starts its grammar back end on first use, which makes a first request several times
slower than the next. The requests here go through the same pipeline as a user's, so they also prove it.
"""

import re
import time

from textgen_crds.serving import Probe, Warmup
from textgen_runtime.constraints.types import Constraint, Kind
from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.protocol.pod import Problem
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.record import Record
from textgen_runtime.server.reply import Choice, Logprobs
from textgen_runtime.server.request import UNSET, Conversation, Message, Request, Settings

_PROMPT = "Is the sea salty?"
_FEW_TOKENS = 4
_PROBE_TOKENS = 256
_BATCH = 4

# Each has only short answers, none of which a model would give unless the engine enforced the constraint.
_CONSTRAINTS = (
    Constraint(Kind.CHOICE, '["是的", "不是"]'),
    Constraint(Kind.REGEX, "[xy][0-9]"),
    Constraint(
        Kind.SCHEMA, '{"type":"object","properties":{"a":{"type":"boolean"}},"required":["a"],"maxProperties":1}'
    ),
    Constraint(Kind.GRAMMAR, 'root ::= "(" ("1" | "2") ")"'),
)


class WarmupError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.problem = Problem(reason=reason, message=message)


class _Unheard:
    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> None: ...

    def finish(self, index: int, choice: Choice) -> None: ...

    def admitted(self) -> None: ...

    async def cleared(self) -> None: ...

    def flush(self) -> bool:
        return False


async def warm(pipeline: Pipeline, warmup: Warmup) -> None:
    """Raises WarmupError."""
    await _exercise(pipeline, "a plain request")
    if warmup.builtin:
        await _builtin(pipeline)
    for probe in warmup.probes:
        await _probe(pipeline, probe)


async def _builtin(pipeline: Pipeline) -> None:
    await _exercise(pipeline, "a streamed request", stream=True)
    await _exercise(pipeline, "a batch", Settings(temperature=0.7, top_p=0.9), n=_BATCH)
    for constraint in _CONSTRAINTS:
        settings = Settings(max_tokens=48, temperature=0, enable_thinking=False, constraint=constraint)
        step = f"a request with a {constraint.kind} constraint"
        try:
            choice = await _generate(pipeline, settings)
        except ApiError as error:
            raise WarmupError("WarmupFailed", f"{step} failed: {error.message}") from None
        if choice.finish_reason == "length" and not choice.reasoning and not choice.text.startswith("{"):
            raise WarmupError("WarmupFailed", f"the engine ignored the constraint of {step}: check engine.name")
    for name in list(pipeline.presets.named):
        await _exercise(pipeline, f"preset {name}", preset=name)


async def _probe(pipeline: Pipeline, probe: Probe) -> None:
    limit = pipeline.presets.named.get(probe.preset or "", UNSET).over(pipeline.presets.defaults).max_tokens
    settings = Settings(temperature=0, max_tokens=limit or _PROBE_TOKENS)
    try:
        choice = await _generate(pipeline, settings, prompt=probe.prompt, preset=probe.preset)
    except ApiError as error:
        raise WarmupError("ProbeFailed", f"probe {probe.name} failed: {error.message}") from None
    if probe.expect_regex and not re.search(probe.expect_regex, choice.text):
        cut = ", cut by the token limit" if choice.finish_reason == "length" else ""
        cause = f"probe {probe.name} expected {quoted(probe.expect_regex)} and got {quoted(choice.text, 300)}{cut}"
        raise WarmupError("ProbeFailed", cause)


async def _exercise(
    pipeline: Pipeline,
    step: str,
    settings: Settings = UNSET,
    *,
    preset: str | None = None,
    n: int = 1,
    stream: bool = False,
) -> None:
    try:
        await _generate(pipeline, settings.over(Settings(max_tokens=_FEW_TOKENS)), preset=preset, n=n, stream=stream)
    except ApiError as error:
        # The user's constraint was not made for our prompt, and a reply that fails it has warmed the engine too.
        if error.code != "constraint_violation":
            raise WarmupError("WarmupFailed", f"{step} failed: {error.message}") from None


async def _generate(
    pipeline: Pipeline,
    settings: Settings,
    *,
    prompt: str = _PROMPT,
    preset: str | None = None,
    n: int = 1,
    stream: bool = False,
) -> Choice:
    conversation = Conversation([Message("user", prompt)], template_optional=True)
    request = Request(prompts=[conversation], settings=settings, preset=preset, n=n)
    reply = await pipeline.run(request, Record("", "", time.monotonic(), {}), _Unheard() if stream else None)
    return reply.choices[0]
