"""One file per engine: its command line, request dialect, capabilities and failure signatures. Pure."""

from textgen_runtime.engines import sglang, vllm
from textgen_runtime.engines.dialect import Dialect
from textgen_runtime.engines.launch import Launcher

_DIALECTS = {dialect.name: dialect for dialect in (vllm.DIALECT, sglang.DIALECT)}
_LAUNCHERS = {launcher.name: launcher for launcher in (vllm.LAUNCHER, sglang.LAUNCHER)}


def dialect_for(name: str) -> Dialect:
    return _DIALECTS[name]


def launcher_for(name: str) -> Launcher:
    return _LAUNCHERS[name]
