"""How likely the model finds some continuations of one prompt, with no mask, temperature or penalty.

Each engine has its own way to say so without computing the prompt again. Asked to echo a prompt's logprobs, vLLM and
SGLang both ignore their prefix cache.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import msgspec
from msgspec import Raw, Struct, structs

from textgen_runtime.engines.dialect import Scoring
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.concurrency import gather
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.messages import laid_out
from textgen_runtime.server.request import ONE_TOKEN, Conversation

Tokens = tuple[int, ...]
_Method = Callable[[Engine, list[int], dict[str, Raw], Tokens], Awaitable[float]]

_NO_LOGPROBS = "the engine did not return the logprobs that choice_scores needs"


class _SpanInfo(Struct):
    input_token_logprobs: list[tuple[float | None, int, str | None]]


class _Span(Struct):
    meta_info: _SpanInfo


class _Logprob(Struct, gc=False):
    logprob: float


async def logprobs(
    engine: Engine, prompt: list[int], continuations: Sequence[Tokens], extras: dict[str, Raw]
) -> dict[Tokens, float]:
    """The log of each continuation's probability."""
    method = partial(_METHODS[engine.dialect.scoring], engine, prompt, extras)
    by_token = engine.dialect.scoring is Scoring.FORCED_TOKEN
    parts = {
        whole: [whole[:end] for end in range(1, len(whole) + 1)] if by_token else [whole] for whole in continuations
    }
    first, *others = asked = list(dict.fromkeys(part for each in parts.values() for part in each))
    # The first goes alone, so that the others find the prompt in the cache.
    found = dict(zip(asked, [await method(first), *await gather(method, others)], strict=True))
    return {whole: sum(found[part] for part in each) for whole, each in parts.items()}


def image_fields(call: EngineCall, length: int) -> dict[str, Raw]:
    """Returns what a `PROMPT_SPAN` call needs beside the tokens of a prompt that its images bring to this length."""
    assert isinstance(call.prompt, Conversation)
    sources = [image.source for message in laid_out(call.prompt, call.layout) for image in message.images]
    return {"image_data": Raw(msgspec.json.encode(sources)), "logprob_start_len": Raw(b"%d" % (length - 1))}


async def of_conversation(engine: Engine, call: EngineCall) -> list[tuple[int, float]]:
    """Returns each token of a conversation with its logprob. vLLM takes images only in a conversation."""
    extras = {**call.extras, "prompt_logprobs": Raw(b"0")}
    chunk = await engine.generate(structs.replace(call, settings=ONE_TOKEN, extras=extras))
    try:
        listed = msgspec.json.decode(chunk.prompt_logprobs, type=list[dict[int, _Logprob] | None])
    except msgspec.DecodeError:
        raise ApiError("engine_error", _NO_LOGPROBS) from None
    return [(token, entry.logprob) for each in listed if each for token, entry in each.items()]


async def _forced_token(engine: Engine, prompt: list[int], extras: dict[str, Raw], tokens: Tokens) -> float:
    """Of the last token alone. vLLM takes logprobs before it applies `allowed_token_ids`."""
    fields = {**extras, "allowed_token_ids": Raw(b"[%d]" % tokens[-1]), "logprobs": Raw(b"0")}
    return sum(await _token_logprobs(engine, EngineCall([*prompt, *tokens[:-1]], ONE_TOKEN, extras=fields), 0, 1))


async def _echo(engine: Engine, prompt: list[int], extras: dict[str, Raw], tokens: Tokens) -> float:
    call = EngineCall([*prompt, *tokens], ONE_TOKEN, extras={**extras, "echo": Raw(b"true"), "logprobs": Raw(b"0")})
    return sum(await _token_logprobs(engine, call, len(prompt), len(tokens)))


async def _prompt_span(engine: Engine, prompt: list[int], extras: dict[str, Raw], tokens: Tokens) -> float:
    whole = [*prompt, *tokens]
    fields: dict[str, object] = {
        "logprob_start_len": len(prompt) - 1,
        **extras,
        # Not all of SGLang's image processors take tokens.
        **({"text": await engine.detokenize(whole)} if "image_data" in extras else {"input_ids": whole}),
        "sampling_params": {"max_new_tokens": 1, "temperature": 0},
        "return_logprob": True,
    }
    span = (await engine.compute(b"/generate", fields, _Span)).meta_info.input_token_logprobs[-len(tokens) :]
    return sum(_counted([logprob for logprob, _, _ in span], len(tokens)))


async def _token_logprobs(engine: Engine, call: EngineCall, start: int, count: int) -> list[float]:
    chunk = await engine.generate(call)
    listed = ((chunk.choices and chunk.choices[0].logprobs) or {}).get("token_logprobs") or []
    return _counted([msgspec.json.decode(each) for each in listed[start : start + count]], count)


def _counted(values: list[float | None], count: int) -> list[float]:
    known = [value for value in values if value is not None]
    if len(known) != count:
        raise ApiError("engine_error", _NO_LOGPROBS)
    return known


_METHODS: dict[Scoring, _Method] = {
    Scoring.FORCED_TOKEN: _forced_token,
    Scoring.PROMPT_SPAN: _prompt_span,
    Scoring.ECHO: _echo,
}
