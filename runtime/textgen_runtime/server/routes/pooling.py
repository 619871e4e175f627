"""What the routes for embeddings and reranking share: their optional fields, and their way through admission."""

from collections.abc import AsyncIterator, Callable, Mapping
from typing import Literal, TypeVar

from msgspec import Raw, Struct

from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.pooling import Part
from textgen_runtime.server.reply import Usage
from textgen_runtime.server.routes.route import Visit

R = TypeVar("R")
W = TypeVar("W")

MAX_INPUTS = 2048  # as at OpenAI
_CUT_AT = "truncate_prompt_tokens"
_AS_WITHOUT = {"embed_dtype": (b'"float32"',), "endianness": (b'"native"', b'"little"')}
_NO_CUTTING = "this engine cannot cut an input on request: shorten it, or add --allow-auto-truncate to engine.extraArgs"


class PoolingFields(Struct, kw_only=True):
    model: str | None = None
    user: str | None = None
    truncation: Literal["auto", "disabled"] | None = None
    """auto cuts the end off an input that does not fit the context."""


class TokenCount(Struct):
    prompt_tokens: int
    total_tokens: int


def options(
    visit: Visit, body: PoolingFields, given: Mapping[str, Raw], honoured: Mapping[str, str]
) -> dict[str, object]:
    """The caller's optional fields in the engine's spelling. One that the engine would ignore is refused."""
    visit.pipeline.presets.layer(visit.pipeline.preset_for(body.model, None))
    found: dict[str, object] = {}
    if (body.truncation or visit.pipeline.presets.defaults.truncation) == "auto":
        if _CUT_AT not in honoured:
            raise ApiError("unsupported_parameter", _NO_CUTTING, "truncation")
        found[_CUT_AT] = -1  # Told the side too, vLLM would also cut the token that ends an input.
    for name, value in given.items():
        if bytes(value) in (b"null", b"{}", *_AS_WITHOUT.get(name, ())):
            continue
        if name not in honoured:
            cause = _NO_CUTTING if name == _CUT_AT else f"{quoted(name)} is not supported here: leave it out"
            raise ApiError("unsupported_parameter", cause, name[:80])
        found[honoured[name]] = value
    return found


async def computed(
    visit: Visit, ask: Callable[[Engine], AsyncIterator[Part[R]]], written: Callable[[R], W]
) -> tuple[list[W], TokenCount]:
    """Every input's result, in order. Tokens count toward the caller's usage even if a later input fails."""
    results: list[W] = []
    try:
        async with visit.pipeline.admitted(visit.record) as engine:
            async for part in ask(engine):
                visit.record.spend(Usage(prompt_tokens=part.tokens))
                results += map(written, part.results)
    except ApiError as error:
        if error.code != "context_length_exceeded":
            raise
        context = visit.pipeline.model.context_length
        cause = f"{error.param} does not fit the model's context of {context} tokens"
        raise ApiError(error.code, f'{cause}: split it, or send truncation "auto" to cut it', error.param) from None
    tokens = visit.record.prompt_tokens
    visit.record.usage = Usage(prompt_tokens=tokens)
    return results, TokenCount(tokens, tokens)
