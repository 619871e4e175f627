"""One file per engine: its command line, request dialect, capabilities and failure signatures. Pure."""

from textgen_runtime.engines import sglang, vllm
from textgen_runtime.engines.dialect import Dialect

_DIALECTS = {dialect.name: dialect for dialect in (vllm.DIALECT, sglang.DIALECT)}


def dialect_for(name: str) -> Dialect:
    return _DIALECTS[name]
