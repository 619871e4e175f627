"""SGLang."""

import msgspec

from textgen_runtime.constraints.types import XGRAMMAR, Lowered
from textgen_runtime.engines.dialect import Dialect


def _constraint_fields(lowered: Lowered) -> dict[str, object]:
    if lowered.form == "json_schema":
        # The chat route ignores a top-level json_schema.
        schema = {"name": "answer", "schema": msgspec.Raw(lowered.text)}
        return {"response_format": {"type": "json_schema", "json_schema": schema}}
    return {"ebnf": lowered.text}


DIALECT = Dialect(
    name="sglang",
    capabilities=XGRAMMAR,
    constraint_fields=_constraint_fields,
    health_path="/ready",  # /health generates a token, which takes a second
    progress_metrics=("sglang:realtime_tokens_total", "sglang:generation_tokens_total", "sglang:prompt_tokens_total"),
)
