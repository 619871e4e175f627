"""Asks an engine for vectors, or for the scores of documents, with one meaning on every engine."""

import math
from array import array
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from textgen_runtime.engines.pooling import POOLING
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine.client import Engine

T = TypeVar("T")
R = TypeVar("R")

Input = str | list[int]

# Inputs in one call to the engine. Other callers get their turns between the calls, and the watchdog sees progress.
_AT_ONCE = 64


class Part(Struct, Generic[R], frozen=True):
    """The results of some consecutive inputs."""

    results: list[R]
    tokens: int


class _Usage(Struct):
    prompt_tokens: int = 0


class _Vector(Struct):
    index: int
    embedding: bytes | list[float]  # SGLang 0.5 answers with numbers whatever it is asked for


class _Vectors(Struct):
    data: list[_Vector]
    usage: _Usage | None = None


class _Score(Struct):
    index: int
    relevance_score: float = math.nan  # vLLM
    score: float | None = None  # SGLang
    meta_info: _Usage | None = None  # SGLang, for a cross-encoder only


class _Scores(Struct):
    results: list[_Score]
    usage: _Usage | None = None


class _SentenceTransformers(Struct):
    activation_fn: str | None = None


class _CrossEncoderConfig(Struct):
    problem_type: str | None = None
    sbert_ce_default_activation_function: str | None = None
    sentence_transformers: _SentenceTransformers | None = None


def embed(
    engine: Engine, inputs: Sequence[Input], options: Mapping[str, object]
) -> AsyncIterator[Part["array[float]"]]:
    async def ask(some: Sequence[Input]) -> Part["array[float]"]:
        fields = {**options, "model": engine.model, "input": some, "encoding_format": "base64"}
        reply = await engine.compute(b"/v1/embeddings", fields, _Vectors)
        vectors = [array("f", each.embedding) for each in sorted(reply.data, key=lambda each: each.index)]
        _require_numbers([sum(vector) for vector in vectors], len(some))
        return Part(vectors, reply.usage.prompt_tokens if reply.usage else 0)

    return _in_parts(ask, inputs, "input")


def score(
    engine: Engine, query: str, documents: Sequence[str], options: Mapping[str, object], weights_dir: str | None = None
) -> AsyncIterator[Part[float]]:
    """Each score is the one that sentence-transformers would give."""
    dialect = POOLING[engine.dialect.name]

    async def ask(some: Sequence[str]) -> Part[float]:
        fields = {**options, **dialect.always_sent_to_rerank, "model": engine.model, "query": query, "documents": some}
        reply: _Scores | list[_Score] = await engine.compute(b"/v1/rerank", fields, _Scores | list[_Score])  # type: ignore[arg-type]
        results = sorted(reply.results if isinstance(reply, _Scores) else reply, key=lambda each: each.index)
        scores = [each.relevance_score if each.score is None else each.score for each in results]
        _require_numbers(scores, len(some))
        if dialect.scores_are_logits and results[0].meta_info and weights_dir and _wants_sigmoid(weights_dir):
            scores = [(1 + math.tanh(each / 2)) / 2 for each in scores]  # the sigmoid, in a form that cannot overflow
        usages = [reply.usage] if isinstance(reply, _Scores) else [each.meta_info for each in results]
        return Part(scores, sum(usage.prompt_tokens for usage in usages if usage))

    return _in_parts(ask, documents, "documents")


async def _in_parts(
    ask: Callable[[Sequence[T]], Awaitable[Part[R]]], items: Sequence[T], field: str
) -> AsyncIterator[Part[R]]:
    """No engine says which input is too long, so a part that has one is halved until it is found."""
    start, size = 0, _AT_ONCE
    while some := items[start : start + size]:
        try:
            part = await ask(some)
        except ApiError as error:
            if error.code != "context_length_exceeded":
                raise
            if len(some) == 1:
                raise ApiError(error.code, error.message, f"{field}[{start}]") from None
            size = len(some) // 2
        else:
            yield part
            start += len(some)


def _require_numbers(values: list[float], count: int) -> None:
    if len(values) != count:
        raise ApiError("engine_error", f"the engine gave {len(values)} results for {count} inputs")
    if not all(map(math.isfinite, values)):
        raise ApiError("engine_error", "the model computed NaN: set engine.dtype to bfloat16 or float32")


@cache
def _wants_sigmoid(weights_dir: str) -> bool:
    config = msgspec.json.decode(Path(weights_dir, "config.json").read_bytes(), type=_CrossEncoderConfig)
    if config.sbert_ce_default_activation_function or config.problem_type == "regression":
        return False
    declared = config.sentence_transformers and config.sentence_transformers.activation_fn
    return not declared or declared.endswith(".Sigmoid")
