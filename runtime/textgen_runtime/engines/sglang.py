"""SGLang: how to talk to it, and how to start it."""

import math
from collections.abc import Mapping

from textgen_crds.engine import Degrees
from textgen_runtime.constraints.types import Lowered
from textgen_runtime.engines.dialect import Dialect, Scoring
from textgen_runtime.engines.launch import (
    LOOPBACK,
    MEETING_PORT,
    RESERVED_FLAGS,
    Launcher,
    Location,
    Rank,
    Settings,
    Since,
    Spreading,
    Version,
    flags,
    straddling_refusal,
)
from textgen_runtime.models.formats import ReasoningFormat, ToolFormat


def _constraint_fields(lowered: Lowered) -> dict[str, object]:
    return {"ebnf": lowered.text}


DIALECT = Dialect(
    name="sglang",
    constraint_fields=_constraint_fields,
    health_path="/model_info",  # /health generates a token, which takes a second, and 0.5 has no /ready
    progress_metrics=("sglang:realtime_tokens_total", "sglang:generation_tokens_total", "sglang:prompt_tokens_total"),
    scoring=Scoring.PROMPT_SPAN,
    most_stops=32,
    most_stops_if_ours=32,
    tokenizes_images=False,
    settings_path="/server_info",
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
        # An encoder reads its input in both directions, so a cached or earlier part of it would give wrong results.
        "--disable-radix-cache": settings.task != "generate",
        "--chunked-prefill-size": None if settings.task == "generate" else -1,
        "--chat-template": location.chat_template,
        "--trust-remote-code": settings.trust_remote_code,
        "--dtype": settings.dtype,
        "--quantization": settings.quantization,
        "--context-length": settings.max_model_len or settings.longest_fitting,
        # With no chunks it would keep 24 GB for activations, whatever the model, and find no room on a small device.
        "--mem-fraction-static": settings.memory_fraction or (None if settings.task == "generate" else 0.8),
        "--disable-decode-cuda-graph": settings.enforce_eager,
        "--disable-prefill-cuda-graph": settings.enforce_eager,
        "--cpu-offload-gb": math.ceil(settings.cpu_offload_gib) if settings.cpu_offload_gib else None,
        **_parallelism(settings),
        "--tool-call-parser": settings.parsers.tool,
        "--reasoning-parser": settings.parsers.reasoning,
    }
    return ["-m", "sglang.launch_server", *flags(options)]


def _parallelism(settings: Settings) -> dict[str, object]:
    """SGLang's tensor size counts all the devices of a stage, of which attention then takes a part for each request."""
    tensor, pipeline, data, expert = settings.degrees
    if data > 1 and not settings.is_mixture:  # Few dense models can split their attention so. These are whole copies.
        return {"--tp-size": tensor, "--pp-size": pipeline, "--dp-size": data}
    return {
        "--tp-size": tensor * data,
        "--pp-size": pipeline,
        **(_data_parallel_attention(data, settings.version) if data > 1 else {}),
        "--ep-size": tensor * data if expert else None,
        "--nnodes": settings.nodes if settings.nodes > 1 else None,
    }


def _data_parallel_attention(parts: int, version: Version | None) -> dict[str, object]:
    """No spelling suits every supported version, so one that is unknown counts as new."""
    if version and version < Version(0, 5, 23):
        return {"--dp-size": parts, "--enable-dp-attention": True}
    return {"--attn-dp-size": parts}


def _group_refusal(settings: Settings) -> str | None:
    if settings.degrees.data > 1 and not settings.is_mixture:
        return "across nodes, SGLang has data parallelism only for a mixture of experts: set replicas instead"
    return straddling_refusal(settings, settings.degrees.tensor * settings.degrees.data, "tensor times data")


def _rank_arguments(_: Degrees, rank: Rank) -> list[str]:
    host = f"[{rank.leader}]" if ":" in rank.leader else rank.leader
    return flags({"--node-rank": rank.index, "--dist-init-addr": f"{host}:{MEETING_PORT}"})


# Its `mistral` drops a call that is written as MISTRAL_UNSPACED.
_TOOL_PARSERS: Mapping[ToolFormat, str | Since] = {
    ToolFormat.APERTUS: "apertus2509",
    ToolFormat.BEAM: Since(Version(1, 0, 1), "beam"),
    ToolFormat.COHERE4: "cohere_command4",
    ToolFormat.DEEPSEEK_V3: "deepseekv3",
    ToolFormat.DEEPSEEK_V31: "deepseekv31",
    ToolFormat.DEEPSEEK_V32: "deepseekv32",
    ToolFormat.DEEPSEEK_V4: "deepseekv4",
    ToolFormat.DEEPSEEK_V41: Since(Version(0, 5, 23), "deepseekv41"),
    ToolFormat.GEMMA4: "gemma4",
    ToolFormat.GIGACHAT3: "gigachat3",
    ToolFormat.GIGACHAT35: Since(Version(0, 5, 23), "gigachat35"),
    ToolFormat.GIGACHAT4: Since(Version(1, 0, 1), "gigachat4"),
    ToolFormat.GLM45: "glm",
    ToolFormat.GLM47: "glm47",
    ToolFormat.HARMONY: "gpt-oss",
    ToolFormat.HERMES: "hermes",
    ToolFormat.HUNYUAN: "hunyuan",
    ToolFormat.INKLING: Since(Version(0, 5, 19), "inkling"),
    ToolFormat.INKLING2: Since(Version(1, 0, 1), "inkling2"),
    ToolFormat.INTERNLM: "interns1",
    ToolFormat.K2_HORIZON: Since(Version(0, 5, 23), "k2_horizon"),
    ToolFormat.KIMI_K2: "kimi_k2",
    ToolFormat.KIMI_K3: Since(Version(0, 5, 19), "kimi_k3"),
    ToolFormat.LFM2: "lfm2",
    ToolFormat.LING3: Since(Version(0, 5, 19), "ling3"),
    ToolFormat.LLAMA3: "llama3",
    ToolFormat.MINICPM5: "minicpm5",
    ToolFormat.MINIMAX_M2: "minimax-m2",
    ToolFormat.MINIMAX_M3: Since(Version(0, 5, 19), "minimax-m3"),
    ToolFormat.MISTRAL: "mistral",
    ToolFormat.MISTRAL_GRAMMAR: "mistral",
    ToolFormat.MUSE: Since(Version(0, 5, 19), "muse"),
    ToolFormat.POOLSIDE: "poolside_v1",
    ToolFormat.PYTHONIC: "pythonic",
    ToolFormat.QWEN: "qwen",
    ToolFormat.QWEN_XML: "qwen3_coder",
    ToolFormat.SPARK: Since(Version(0, 5, 19), "spark25"),
    ToolFormat.STEP3: "step3",
    ToolFormat.STEP35: "step3p5",
}
_REASONING_PARSERS: Mapping[ReasoningFormat, str | Since] = {
    ReasoningFormat.THINKS_ALWAYS: "deepseek-r1",
    ReasoningFormat.THINKS_BY_DEFAULT: "qwen3",
    ReasoningFormat.THINKS_ON_REQUEST: "deepseek-v3",
    ReasoningFormat.MAY_THINK: Since(Version(1, 0, 1), "flint"),  # the one that never presumes a thought
    ReasoningFormat.APERTUS: "apertus2509",
    ReasoningFormat.BEAM: Since(Version(1, 0, 1), "beam"),
    ReasoningFormat.COHERE4: "cohere_command4",
    ReasoningFormat.DEEPSEEK_V4: "deepseek-v4",
    ReasoningFormat.DEEPSEEK_V41: Since(Version(0, 5, 23), "deepseek-v41"),
    ReasoningFormat.GEMMA4: "gemma4",
    ReasoningFormat.GIGACHAT4: Since(Version(1, 0, 1), "gigachat4"),
    ReasoningFormat.GLM45: "glm45",
    ReasoningFormat.HARMONY: "gpt-oss",
    ReasoningFormat.HUNYUAN: "hunyuan",
    ReasoningFormat.INKLING: Since(Version(0, 5, 19), "inkling"),
    ReasoningFormat.K2_HORIZON: Since(Version(0, 5, 23), "k2_horizon"),
    ReasoningFormat.KIMI_K2: "kimi_k2",
    ReasoningFormat.KIMI_K3: Since(Version(0, 5, 19), "kimi_k3"),
    ReasoningFormat.LING3: Since(Version(0, 5, 19), "ling3"),
    ReasoningFormat.MINIMAX_M2: "minimax",
    ReasoningFormat.MINIMAX_M3: Since(Version(0, 5, 19), "minimax-m3"),
    ReasoningFormat.MISTRAL: "mistral",
    ReasoningFormat.MISTRAL_GRAMMAR: "mistral",
    ReasoningFormat.MUSE: Since(Version(0, 5, 19), "muse"),
    ReasoningFormat.NEMOTRON2: "qwen3",
    ReasoningFormat.NEMOTRON3: "nemotron_3",
    ReasoningFormat.POOLSIDE: "poolside_v1",
    ReasoningFormat.QWEN3_THINKING: "qwen3-thinking",
    ReasoningFormat.STEP35: "step3p5",
}

_POOLING = {"bert": "cls", "roberta": "cls", "xlm-roberta": "cls", "gemma3_text": "mean"}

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
    tool_parsers=_TOOL_PARSERS,
    reasoning_parsers=_REASONING_PARSERS,
    spreading=Spreading(
        arguments=_rank_arguments,
        refusal=_group_refusal,
        address_variable="SGLANG_HOST_IP",
        reserved_flags=(
            *("--nnodes", "--node-rank", "--dist-init-addr", "--nccl-init-addr"),
            *("--tp-size", "--tensor-parallel-size", "--pp-size", "--pipeline-parallel-size"),
        ),
    ),
    pooling=lambda model_type: _POOLING.get(model_type or "", "lasttoken"),
)
