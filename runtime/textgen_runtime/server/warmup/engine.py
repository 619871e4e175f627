"""The built-in requests, which warm the engine under none of the user's settings."""

from textgen_runtime.constraints.types import Constraint, Kind
from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.pod import LiveConfig
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.request import Settings
from textgen_runtime.server.warmup import pooling, proofs
from textgen_runtime.server.warmup.asking import FEW_TOKENS, Discarding, generate
from textgen_runtime.server.warmup.errors import WarmupError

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
_UNAIDED = Settings(max_tokens=48, temperature=0, enable_thinking=False, describe_constraint=False)


async def warm_engine(pipeline: Pipeline) -> None:
    """Raises WarmupError."""
    if pipeline.config.task != "generate":
        await pooling.warm(pipeline)
        return
    bare = pipeline.under(LiveConfig())
    few = Settings(max_tokens=FEW_TOKENS)
    step = "a streamed request"
    try:
        await generate(bare, few, listener=Discarding())
        step = "a batch"
        await generate(bare, Settings(temperature=0.7, top_p=0.9).over(few), n=_BATCH)
        for constraint in _CONSTRAINTS:
            step = f"a request with a {constraint.kind} constraint"
            choice = await generate(bare, Settings(constraint=constraint).over(_UNAIDED))
            if choice.finish_reason == "length" and not choice.reasoning and not choice.text.startswith("{"):
                raise WarmupError("WarmupFailed", f"the engine ignored the constraint of {step}: check engine.name")
    except ApiError as error:
        raise WarmupError("WarmupFailed", f"{step} failed", f": {error.message}") from None
    await proofs.require_tools_in_prompt(bare)
