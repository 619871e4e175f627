"""What the two engines that run on our own worker share: vLLM's dialect, and one command line."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from textgen_runtime.engines import vllm
from textgen_runtime.engines.dialect import Dialect, Scoring
from textgen_runtime.engines.launch import (
    LOOPBACK,
    RESERVED_FLAGS,
    Launcher,
    Location,
    Settings,
    Version,
    flags,
)
from textgen_runtime.models.formats import ReasoningFormat, ToolFormat

CANNOT_START = "textgen worker cannot start: "
"""Opens the worker's last line when it knows the cause and the remedy."""

TOOL_PARSERS = ("hermes",)
# vLLM's names. They are one parser here, which sees in the prompt whether the reasoning has begun.
REASONING_PARSERS = ("qwen3", "deepseek_r1")

_MODULES = ("textgen_runtime", "jinja2", "llguidance", "numpy", "sentencepiece", "tokenizers")


def dialect(name: str) -> Dialect:
    return replace(vllm.DIALECT, name=name, scoring=Scoring.ECHO, no_repeat_ngram_size=True, most_stops=64)


def launcher(name: str, *, modules: tuple[str, ...], env: Mapping[str, str]) -> Launcher:
    return Launcher(
        name=name,
        oldest=Version(0, 0),  # The flags are ours, whatever the framework's version.
        arguments=partial(_arguments, name),
        env=env,
        reserved_flags={**RESERVED_FLAGS, "--backend": "set engine.name", "--device": "set accelerator.type"},
        tool_parsers={ToolFormat.HERMES: "hermes"},
        reasoning_parsers={
            ReasoningFormat.THINKS_ALWAYS: "deepseek_r1",
            ReasoningFormat.THINKS_BY_DEFAULT: "qwen3",
            ReasoningFormat.THINKS_ON_REQUEST: "qwen3",
        },
        reads_mistral_files=False,
        tasks=("generate",),
        takes_images=False,
        modules=(*modules, *_MODULES),
    )


def _arguments(backend: str, settings: Settings, location: Location) -> list[str]:
    options = {
        "--backend": backend,
        "--model": location.weights,
        "--host": LOOPBACK,
        "--port": location.port,
        "--served-model-name": settings.served_name,
        "--chat-template": location.chat_template,
        "--trust-remote-code": settings.trust_remote_code,
        "--dtype": settings.dtype,
        "--max-model-len": settings.max_model_len,
        "--memory-fraction": settings.memory_fraction,
        "--enforce-eager": settings.enforce_eager,
        "--tool-call-parser": settings.parsers.tool,
        "--reasoning-parser": settings.parsers.reasoning,
    }
    return ["-m", "textgen_runtime.worker", *flags(options)]
