"""SGLang's native routes, as far as its RuntimeEndpoint client needs them, on any engine."""

import secrets
from typing import Annotated

from msgspec import Meta, Raw, Struct, structs

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.generation import turn
from textgen_runtime.server.reply import Choice, Logprobs, Reply, Usage
from textgen_runtime.server.request import ONE_TOKEN
from textgen_runtime.server.routes.body import NULL, OPTIONAL, read, read_body, read_fields
from textgen_runtime.server.routes.completions import RawPrompts, raw_prompts
from textgen_runtime.server.routes.fields import GenerationFields
from textgen_runtime.server.routes.route import Route, Visit
from textgen_runtime.server.routes.stream import Format, event

_DEFAULT_MAX_TOKENS = 128  # SGLang's

TokenLogprob = tuple[float | None, int, str | None]


class SamplingParams(GenerationFields, kw_only=True):
    max_new_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None


class GenerateRequest(Struct, kw_only=True):
    text: RawPrompts | None = None
    input_ids: RawPrompts | None = None
    sampling_params: Raw = OPTIONAL
    stream: bool | None = None
    model: str | None = None
    preset: str | None = None
    return_logprob: bool | None = None
    logprob_start_len: int | None = None
    return_text_in_logprobs: bool | None = None


class MetaInfo(Struct, omit_defaults=True):
    id: str
    finish_reason: dict[str, str] | None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    input_token_logprobs: list[TokenLogprob] | None = None
    output_token_logprobs: list[TokenLogprob] | None = None
    choice_scores: dict[str, float] | None = None
    shortened: bool = False


class Generated(Struct, omit_defaults=True):
    text: str
    meta_info: MetaInfo
    index: int | None = None


class ModelInfo(Struct):
    model_path: str
    tokenizer_path: str
    is_generation: bool = True


class GenerateFormat(Format):
    cumulative = True

    def __init__(self, *, several: bool) -> None:
        self._id = secrets.token_hex(16)
        self._several = several
        self._texts: dict[int, str] = {}

    def whole(self, reply: Reply) -> Generated | list[Generated]:
        generated = [self._finished(index, choice) for index, choice in enumerate(reply.choices)]
        return generated if self._several else generated[0]

    def piece(self, index: int, text: str, reasoning: str, logprobs: Logprobs | None) -> bytes:
        self._texts[index] = so_far = self._texts.get(index, "") + text  # each event holds all the text
        return event(Generated(so_far, MetaInfo(self._id, None), index if self._several else None))

    def finish(self, index: int, choice: Choice) -> bytes:
        return event(self._finished(index, choice))

    def _finished(self, index: int, choice: Choice) -> Generated:
        usage = choice.usage
        meta = MetaInfo(self._id, {"type": choice.finish_reason}, usage.prompt_tokens, usage.completion_tokens)
        meta.choice_scores, meta.shortened = choice.scores, choice.shortened
        return Generated(choice.text, meta, index if self._several else None)


async def generate(visit: Visit) -> None:
    body, beside = read_body(visit.exchange.body, GenerateRequest)
    given = b"{}" if body.sampling_params == NULL else body.sampling_params
    params, unknown = read_fields(given, SamplingParams, "sampling_params")
    if misplaced := beside.keys() & SamplingParams.__struct_fields__:
        name = min(misplaced)
        raise ApiError("invalid_request", f"{name} belongs in sampling_params", name)
    for name in ("model", "preset", "stream"):
        if getattr(params, name) is not None:
            raise ApiError("invalid_request", f"{name} belongs beside sampling_params", f"sampling_params.{name}")
    texts = body.input_ids if body.text is None else body.text
    if texts is None or (body.text is not None and body.input_ids is not None):
        raise ApiError("invalid_request", "send one of text and input_ids", "text")
    prompts = raw_prompts(texts, "input_ids" if body.text is None else "text")
    several = (isinstance(texts, list) and not isinstance(texts[0], int)) or (params.n or 1) > 1

    params = structs.replace(params, stream=body.stream, model=body.model, preset=body.preset)
    request = params.request(prompts, beside | unknown, default_max_tokens=_DEFAULT_MAX_TOKENS)
    if params.max_new_tokens == 0:
        if body.stream:
            raise ApiError("unsupported_parameter", "with max_new_tokens 0 there is nothing to stream", "stream")
        job = await visit.pipeline.prepare(visit.with_header_preset(request), visit.record)
        async with visit.pipeline.admitted(visit.record, visit.record.adapter) as engine:
            read_in = [await _read_prompt(visit, engine, call, body) for call in job.calls]
        visit.reply(read_in if several else read_in[0])
    elif body.return_logprob:
        cause = "return_logprob needs max_new_tokens 0 here: for a reply's logprobs use /v1/completions"
        raise ApiError("unsupported_parameter", cause, "return_logprob")
    else:
        await visit.answer(request, GenerateFormat(several=several))


async def _read_prompt(visit: Visit, engine: Engine, call: EngineCall, body: GenerateRequest) -> Generated:
    """The client sends a prompt with no reply to warm the prefix cache, and to score the choices of `select`."""
    ids = await engine.tokenize(EngineCall(call.prompt))
    visit.pipeline.model.require_room(ids, "text")
    visit.record.spend(Usage(prompt_tokens=len(ids)))
    echo = {"echo": Raw(b"true"), "logprobs": Raw(b"1")} if body.return_logprob else {}
    chunk = await engine.generate(EngineCall(ids, ONE_TOKEN, extras=turn.passed_on(call) | echo))
    meta = MetaInfo(secrets.token_hex(16), {"type": "length"}, len(ids), 0)
    if body.return_logprob:
        found = (chunk.choices and chunk.choices[0].logprobs) or {}
        logprobs, texts = found.get("token_logprobs") or [], found.get("tokens") or []
        if min(len(logprobs), len(texts)) < len(ids):
            raise ApiError("engine_error", "the engine did not return the prompt's logprobs")
        start = body.logprob_start_len
        start = len(ids) - 1 if start is None or start < 0 else start
        meta.output_token_logprobs = []
        meta.input_token_logprobs = [
            (
                None if at == start else read(logprobs[at], float),  # as in SGLang, the first has none
                ids[at],
                read(texts[at], str) if body.return_text_in_logprobs else None,
            )
            for at in range(start, len(ids))
        ]
    return Generated("", meta)


async def model_info(visit: Visit) -> None:
    model_id = visit.pipeline.config.model_id
    visit.reply(ModelInfo(model_id, model_id))


ROUTES = (
    Route(
        "POST",
        "/generate",
        "Continue a text, as in SGLang",
        generate,
        GenerateRequest,
        Generated | list[Generated],
        streams=True,
        task="generate",
    ),
    Route("GET", "/model_info", "The model's name, as in SGLang", model_info, None, ModelInfo, needs_engine=False),
    Route("GET", "/get_model_info", "The older name of /model_info", model_info, None, ModelInfo, needs_engine=False),
)
