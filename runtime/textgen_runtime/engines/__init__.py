"""One file per engine: its command line, request dialect and failure signatures. Pure."""

from textgen_runtime.engines import mindformers, sglang, transformers, vllm
from textgen_runtime.engines.dialect import Dialect
from textgen_runtime.engines.launch import Launcher

_ENGINES = (vllm, sglang, transformers, mindformers)
_DIALECTS: dict[str, Dialect] = {engine.DIALECT.name: engine.DIALECT for engine in _ENGINES}
_LAUNCHERS: dict[str, Launcher] = {engine.LAUNCHER.name: engine.LAUNCHER for engine in _ENGINES}


def dialect_for(name: str) -> Dialect:
    return _DIALECTS[name]


def launcher_for(name: str) -> Launcher:
    return _LAUNCHERS[name]
