"""vLLM: how to talk to it, and how to start it."""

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
    return {"structured_outputs": {"grammar": lowered.text}}


DIALECT = Dialect(
    name="vllm",
    constraint_fields=_constraint_fields,
    health_path="/health",
    progress_metrics=("vllm:generation_tokens_total", "vllm:prompt_tokens_total"),
    activity_metrics=("vllm:kv_cache_usage_perc",),
    scoring=Scoring.FORCED_TOKEN,
)


def _arguments(settings: Settings, location: Location) -> list[str]:
    options = {
        "--host": LOOPBACK,
        "--port": location.port,
        "--served-model-name": settings.served_name,
        # `auto` sticks to the back end that the first request picks; free whitespace lets a model pad JSON for ever.
        "--structured-outputs-config": '{"backend":"xgrammar","disable_any_whitespace":true}',
        # With the default of 0, SIGTERM leaves open streams hanging.
        "--shutdown-timeout": 5,
        "--disable-uvicorn-access-log": True,
        "--enable-prompt-tokens-details": settings.task == "generate",
        "--runner": _runner(settings),
        "--chat-template": location.chat_template,
        "--trust-remote-code": settings.trust_remote_code,
        "--dtype": settings.dtype,
        "--quantization": settings.quantization,
        "--max-model-len": settings.max_model_len,
        "--gpu-memory-utilization": settings.memory_fraction,
        "--enforce-eager": settings.enforce_eager,
        "--cpu-offload-gb": settings.cpu_offload_gib,
        "--tensor-parallel-size": settings.tensor_parallelism,
        "--pipeline-parallel-size": settings.pipeline_parallelism,
        "--enable-auto-tool-choice": settings.parsers.tool is not None,
        "--tool-call-parser": settings.parsers.tool,
        "--reasoning-parser": settings.parsers.reasoning,
    }
    return ["-m", "vllm.entrypoints.cli.main", "serve", location.weights, *flags(options)]


def _runner(settings: Settings) -> str | None:
    if settings.task != "generate":
        return "pooling"
    return "generate" if settings.profile.tasks[0] != "generate" else None


LAUNCHER = Launcher(
    name="vllm",
    oldest=Version(0, 23),
    arguments=_arguments,
    env={
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": LOOPBACK,  # or it finds its own address by opening a socket toward a public one
        "VLLM_MAX_STOP_STRINGS": "64",  # or it takes 4
    },
    reserved_flags={
        **RESERVED_FLAGS,
        "--uds": RESERVED_FLAGS["--host"],
        "--structured-outputs-config": "constraints are lowered for xgrammar",
        "--disable-log-stats": "the runtime tells a busy engine from a hung one by its metrics",
    },
    parsers={
        Family.QWEN: Parsers("hermes"),
        Family.QWEN3_HYBRID: Parsers("hermes", "qwen3"),
        Family.QWEN3_THINKING: Parsers("hermes", "deepseek_r1"),
        Family.QWEN3_CODER: Parsers("qwen3_coder"),
        Family.R1_DISTILL: Parsers(reasoning="deepseek_r1"),
        Family.LLAMA3: Parsers("llama3_json"),
        Family.MISTRAL: Parsers("mistral"),
        Family.GLM45: Parsers("glm45", "glm45"),
        Family.GPT_OSS: Parsers("openai", "openai_gptoss"),
    },
)
