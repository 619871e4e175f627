"""The warmup of a service that embeds or reranks."""

import math
from collections.abc import Sequence

from textgen_crds.serving import Guided
from textgen_runtime.engines.pooling import POOLING
from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.pod import CONFIG_REJECTED, LiveConfig
from textgen_runtime.server.engine.pooling import embed, score
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.warmup.errors import BadSettings, WarmupError

_ROUNDING = 0.15  # Batches of other shapes round otherwise, in 8 bits too.
_QUERY = "Is the sea salty?"
_TEXTS = ("Sea water is salty.", "The night train to the north leaves from the second platform, twice a week.")


async def warm(pipeline: Pipeline) -> None:
    """Asks for a batch of two lengths, and then for one of them again. Raises WarmupError."""
    one, other = await _results(pipeline, _TEXTS)
    if one == other:
        cause = "the model gives two unrelated texts the same result"
        raise WarmupError("WarmupFailed", f"{cause}: check that model.uri is made for task {pipeline.config.task}")
    (again,) = await _results(pipeline, _TEXTS[:1])
    if math.dist(one, again) > _ROUNDING * max(math.hypot(*one), 1):
        cause = "the engine gives one text two results, as an encoder does from a prefix cache"
        raise WarmupError("WarmupFailed", f"{cause}: switch that off, in SGLang with --disable-radix-cache")


async def check_settings(pipeline: Pipeline, live: LiveConfig) -> None:
    """Raises BadSettings for settings that only generation has a use for, and WarmupError if the engine fails."""
    config, generation = pipeline.config, live.generation
    given = {
        **{f"generation.defaults.{name}": True for name in generation.defaults.model_dump(exclude_none=True)},
        "generation.presets": bool(generation.presets),
        "guided": live.guided.model_dump() != Guided().model_dump(),
        "warmup.probes": bool(config.warmup.probes),
    }
    if "truncate_prompt_tokens" in POOLING[config.engine].embed_fields:
        given.pop("generation.defaults.truncation", None)
    if idle := [field for field, is_set in given.items() if is_set]:
        cause = f"{', '.join(idle)} would have no effect with task {config.task} on {config.engine}"
        raise BadSettings(CONFIG_REJECTED, f"{cause}: remove that")
    await _results(pipeline, _TEXTS[:1])


async def _results(pipeline: Pipeline, texts: tuple[str, ...]) -> list[Sequence[float]]:
    engine, config = pipeline.engine, pipeline.config
    try:
        if config.task == "embed":
            return [*(await anext(embed(engine, texts, {}))).results]
        return [[each] for each in (await anext(score(engine, _QUERY, texts, {}, config.weights_dir))).results]
    except ApiError as error:
        raise WarmupError("WarmupFailed", f"a request to {config.task} failed", f": {error.message}") from None
