"""How the engines differ in embedding and reranking, which they both call pooling."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class PoolingDialect:
    embed_fields: Mapping[str, str]
    """The optional fields of a caller's that it honours, each with its own name for it."""
    rerank_fields: Mapping[str, str]
    always_sent_to_rerank: Mapping[str, object]
    scores_are_logits: bool
    """Whether a cross-encoder that declares no activation gets none, where sentence-transformers gives it a sigmoid."""


def _as_named(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_VLLM_SHARED = _as_named(
    "truncate_prompt_tokens", "truncation_side", "use_activation", "padding", "priority", "cache_salt", "request_id"
)

POOLING = {
    "vllm": PoolingDialect(
        embed_fields=_VLLM_SHARED | _as_named("dimensions", "add_special_tokens"),
        rerank_fields=_VLLM_SHARED
        | _as_named("instruction", "chat_template_kwargs", "max_tokens_per_query", "max_tokens_per_doc"),
        always_sent_to_rerank={},
        scores_are_logits=False,
    ),
    "sglang": PoolingDialect(
        embed_fields=_as_named("dimensions", "priority"),
        rerank_fields={"instruction": "instruct", "instruct": "instruct"},
        always_sent_to_rerank={"return_documents": False},
        scores_are_logits=True,
    ),
}
