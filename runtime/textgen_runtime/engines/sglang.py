"""SGLang: how to talk to it, and how to start it."""

import math

from textgen_runtime.constraints.types import Lowered
from textgen_runtime.engines.dialect import Dialect, Scoring
from textgen_runtime.engines.families import Family
from textgen_runtime.engines.launch import (
    LOOPBACK,
    RESERVED_FLAGS,
    Launcher,
    Location,
    Parsers,
    Settings,
    Version,
    flags,
)


def _constraint_fields(lowered: Lowered) -> dict[str, object]:
    return {"ebnf": lowered.text}


DIALECT = Dialect(
    name="sglang",
    constraint_fields=_constraint_fields,
    health_path="/model_info",  # /health generates a token, which takes a second, and 0.5 has no /ready
    progress_metrics=("sglang:realtime_tokens_total", "sglang:generation_tokens_total", "sglang:prompt_tokens_total"),
    scoring=Scoring.PROMPT_SPAN,
)


def _arguments(settings: Settings, location: Location) -> list[str]:
    options = {
        "--model-path": location.weights,
        "--host": LOOPBACK,
        "--port": location.port,
        "--served-model-name": settings.served_name,
        "--grammar-backend": "xgrammar",
        "--enable-metrics": True,
        "--log-level-http": "warning",
        "--enable-cache-report": settings.task == "generate",
        "--is-embedding": settings.task != "generate",
        "--chat-template": location.chat_template,
        "--trust-remote-code": settings.trust_remote_code,
        "--dtype": settings.dtype,
        "--quantization": settings.quantization,
        "--context-length": settings.max_model_len,
        "--mem-fraction-static": settings.memory_fraction,
        "--disable-decode-cuda-graph": settings.enforce_eager,
        "--disable-prefill-cuda-graph": settings.enforce_eager,
        "--cpu-offload-gb": math.ceil(settings.cpu_offload_gib) if settings.cpu_offload_gib else None,
        "--tp-size": settings.tensor_parallelism,
        "--pp-size": settings.pipeline_parallelism,
        "--tool-call-parser": settings.parsers.tool,
        "--reasoning-parser": settings.parsers.reasoning,
    }
    return ["-m", "sglang.launch_server", *flags(options)]


LAUNCHER = Launcher(
    name="sglang",
    oldest=Version(0, 5, 14),
    arguments=_arguments,
    env={
        "SGLANG_HOST_IP": LOOPBACK,  # or it finds its own address by opening a socket toward a public one
        "SGLANG_RETURN_ORIGINAL_LOGPROB": "1",  # or, unlike the other engines, it reports them after the temperature
    },
    reserved_flags={
        **RESERVED_FLAGS,
        "--model-path": RESERVED_FLAGS["--model"],
        "--grammar-backend": "constraints are lowered for xgrammar",
    },
    parsers={
        Family.QWEN: Parsers("qwen"),
        Family.QWEN3_HYBRID: Parsers("qwen", "qwen3"),
        Family.QWEN3_THINKING: Parsers("qwen", "qwen3-thinking"),
        Family.QWEN3_CODER: Parsers("qwen3_coder"),
        Family.R1_DISTILL: Parsers(reasoning="deepseek-r1"),
        Family.LLAMA3: Parsers("llama3"),
        Family.MISTRAL: Parsers("mistral"),
        Family.GLM45: Parsers("glm", "glm45"),
        Family.GPT_OSS: Parsers("gpt-oss", "gpt-oss"),
    },
)
