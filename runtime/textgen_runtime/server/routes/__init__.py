"""The API's dialects. Each file reads one into a Request, and writes a Reply in that dialect's format."""

from textgen_runtime.server.routes import (
    anthropic,
    chat,
    completions,
    embeddings,
    models,
    openapi,
    rerank,
    responses,
    sglang,
    text,
    tokens,
)

DESCRIBED = (
    chat.ROUTE,
    completions.ROUTE,
    responses.ROUTE,
    *anthropic.ROUTES,
    text.ROUTE,
    *sglang.ROUTES,
    embeddings.ROUTE,
    *rerank.ROUTES,
    *tokens.ROUTES,
    *models.ROUTES,
)
ROUTES = (*DESCRIBED, openapi.describing(DESCRIBED))
