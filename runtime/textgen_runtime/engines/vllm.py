"""vLLM."""

import msgspec

from textgen_runtime.constraints.types import XGRAMMAR, Lowered
from textgen_runtime.engines.dialect import Dialect


def _constraint_fields(lowered: Lowered) -> dict[str, object]:
    if lowered.form == "json_schema":
        return {"structured_outputs": {"json": msgspec.Raw(lowered.text)}}
    return {"structured_outputs": {"grammar": lowered.text}}


DIALECT = Dialect(
    name="vllm",
    capabilities=XGRAMMAR,
    constraint_fields=_constraint_fields,
    health_path="/health",
    progress_metrics=("vllm:generation_tokens_total", "vllm:prompt_tokens_total"),
)
