"""POST /v1/rerank, in the format that Cohere, Jina and vLLM share."""

from typing import Annotated

from msgspec import Meta, Struct

from textgen_runtime.engines.pooling import POOLING
from textgen_runtime.server.engine.control_tokens import ControlTokens
from textgen_runtime.server.engine.pooling import score
from textgen_runtime.server.routes import pooling
from textgen_runtime.server.routes.body import read_body
from textgen_runtime.server.routes.route import Route, Visit

# Under a reranker's chat template, a document could otherwise end its turn and answer for the model.
_TURN_MARKERS = ControlTokens((), complete=False)


class Document(Struct, forbid_unknown_fields=True):
    text: str


class RerankRequest(pooling.PoolingFields, kw_only=True):
    query: Annotated[str, Meta(min_length=1)]
    documents: str | Annotated[list[str | Document], Meta(min_length=1, max_length=pooling.MAX_INPUTS)]
    top_n: Annotated[int, Meta(ge=0)] | None = None
    """0 is all, as in vLLM."""
    return_documents: bool | None = None


class Ranked(Struct, omit_defaults=True):
    index: int
    relevance_score: float
    document: Document | None = None


class Ranking(Struct):
    id: str
    model: str
    results: list[Ranked]
    usage: pooling.TokenCount


async def rerank(visit: Visit) -> None:
    body, given = read_body(visit.exchange.body, RerankRequest)
    config = visit.pipeline.config
    options = pooling.options(visit, body, given, POOLING[config.engine].rerank_fields)
    documents = [body.documents] if isinstance(body.documents, str) else body.documents
    texts = [each if isinstance(each, str) else each.text for each in documents]
    query, *defused = _TURN_MARKERS.defuse([body.query, *texts], list[str])
    scores, usage = await pooling.computed(
        visit, lambda engine: score(engine, query, defused, options, config.weights_dir), float
    )
    best = sorted(range(len(texts)), key=lambda at: -scores[at])[: body.top_n or None]
    results = [Ranked(at, scores[at], None if body.return_documents is False else Document(texts[at])) for at in best]
    visit.reply(Ranking(f"rerank-{visit.record.id}", visit.served_name, results, usage))


ROUTES = tuple(
    Route("POST", path, "Documents in the order of their relevance", rerank, RerankRequest, Ranking, task="rerank")
    for path in ("/v1/rerank", "/v2/rerank", "/rerank")  # Cohere's client calls the second, and LiteLLM the third
)
