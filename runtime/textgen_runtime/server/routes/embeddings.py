"""POST /v1/embeddings, as at OpenAI."""

from array import array
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from textgen_runtime.engines.pooling import POOLING
from textgen_runtime.http import budget
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.engine.pooling import Input, embed
from textgen_runtime.server.routes import pooling
from textgen_runtime.server.routes.body import read_body
from textgen_runtime.server.routes.fields import TokenId
from textgen_runtime.server.routes.route import Route, Visit

_Tokens = Annotated[list[TokenId], Meta(min_length=1)]


class EmbeddingRequest(pooling.PoolingFields, kw_only=True):
    input: str | Annotated[list[str | TokenId | _Tokens], Meta(min_length=1)]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Meta(ge=1, le=2**31)] | None = None


class Embedding(Struct):
    index: int
    embedding: Raw
    object: Literal["embedding"] = "embedding"


class Embeddings(Struct):
    data: list[Embedding]
    model: str
    usage: pooling.TokenCount
    object: Literal["list"] = "list"


async def create(visit: Visit) -> None:
    body, given = read_body(visit.exchange.body, EmbeddingRequest)
    if body.dimensions:
        given["dimensions"] = Raw(b"%d" % body.dimensions)
    options = pooling.options(visit, body, given, POOLING[visit.pipeline.config.engine].embed_fields)
    inputs = _inputs(body, visit.pipeline.model)

    def written(vector: "array[float]") -> Raw:
        encoded = msgspec.json.encode(vector.tobytes() if body.encoding_format == "base64" else vector.tolist())
        budget.current.get().take(2 * len(encoded))  # here, and in the whole reply
        return Raw(encoded)

    vectors, usage = await pooling.computed(visit, lambda engine: embed(engine, inputs, options), written)
    visit.reply(Embeddings([Embedding(*each) for each in enumerate(vectors)], visit.served_name, usage))


def _inputs(body: EmbeddingRequest, model: Model) -> list[Input]:
    given = [body.input] if isinstance(body.input, str) else body.input
    if len({type(each) for each in given}) > 1:
        raise ApiError("invalid_request", "input: send texts or token ids, not both", "input")
    inputs = [each for each in given if not isinstance(each, int)] or [
        [each for each in given if isinstance(each, int)]
    ]
    if len(inputs) > pooling.MAX_INPUTS:
        raise ApiError("invalid_request", f"input has {len(inputs)} items: send at most {pooling.MAX_INPUTS}", "input")
    for each in inputs:
        if isinstance(each, list):
            model.require_known_ids(each, "input", "send text; LangChain does with check_embedding_ctx_length=False")
    return inputs


ROUTE = Route("POST", "/v1/embeddings", "The vectors of texts", create, EmbeddingRequest, Embeddings, task="embed")
