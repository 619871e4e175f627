"""vLLM: how to talk to it, and how to start it."""

from collections.abc import Mapping

from textgen_crds.engine import Degrees
from textgen_runtime.constraints.types import Lowered
from textgen_runtime.engines import vllm_on_cpu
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
from textgen_runtime.models.profile import Profile

_MAIN = "vllm.entrypoints.cli.main"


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
        "--max-model-len": settings.max_model_len or "auto",  # the longest that its cache holds
        "--max-num-seqs": settings.max_sequences,
        # It would set memory aside for the longest video, and requests hold only images.
        "--limit-mm-per-prompt": '{"video":0,"audio":0}' if settings.images else None,
        **_file_formats(settings.profile),
        "--gpu-memory-utilization": settings.memory_fraction,
        "--enforce-eager": settings.enforce_eager,
        "--cpu-offload-gb": settings.cpu_offload_gib,
        "--tensor-parallel-size": settings.degrees.tensor,
        "--pipeline-parallel-size": settings.degrees.pipeline,
        "--data-parallel-size": settings.degrees.data if settings.degrees.data > 1 else None,
        "--enable-expert-parallel": settings.degrees.expert,
        **({"--nnodes": settings.nodes, "--distributed-executor-backend": "mp"} if settings.nodes > 1 else {}),
        **(_api_server(settings.degrees) if settings.nodes == 1 else {}),
        "--enable-auto-tool-choice": settings.parsers.tool is not None,
        "--tool-call-parser": settings.parsers.tool,
        "--reasoning-parser": settings.parsers.reasoning,
    }
    if settings.on_cpu:
        stages = settings.degrees.pipeline
        options |= vllm_on_cpu.flags(stages)
        main = vllm_on_cpu.running(_MAIN, stages, keeps_cache=location.keeps_cache)
        return [*main, "serve", location.weights, *flags(options)]
    return ["-m", _MAIN, "serve", location.weights, *flags(options)]


def _rank_arguments(degrees: Degrees, rank: Rank) -> list[str]:
    meeting = {"--node-rank": rank.index, "--master-addr": rank.leader, "--master-port": MEETING_PORT}
    return flags(meeting | ({"--headless": True} if rank.index else _api_server(degrees)))


def _group_refusal(settings: Settings) -> str | None:
    return straddling_refusal(settings, settings.degrees.tensor * settings.degrees.pipeline, "tensor times pipeline")


def _api_server(degrees: Degrees) -> dict[str, object]:
    """Asks for one API server. vLLM would start one for each data-parallel part, each with adapters of its own."""
    return {"--api-server-count": 1} if degrees.data > 1 else {}


def _file_formats(profile: Profile) -> dict[str, str]:
    """Left alone, vLLM takes the tokenizer, config and weights from Mistral's files if it sees those weights."""
    if profile.layout == "transformers":
        return {}
    tokenizer = {"--tokenizer-mode": "mistral" if profile.tokenizer == "mistral" else "hf"}
    return tokenizer | ({"--config-format": "hf", "--load-format": "hf"} if profile.layout == "both" else {})


def _runner(settings: Settings) -> str | None:
    if settings.task != "generate":
        return "pooling"
    return "generate" if settings.profile.tasks[0] != "generate" else None


# Cohere's parsers are left out, since they need a package that the vendor's image lacks. So is Mistral's for its own
# tokenizer from version 11: it builds a grammar for every request, which fails in xgrammar or in mistral-common.
# Phi-4-mini's streams nothing. No reasoning parser suits MAY_THINK: each takes a plain answer for a thought.
_TOOL_PARSERS: Mapping[ToolFormat, str | Since] = {
    ToolFormat.APERTUS: "apertus",
    ToolFormat.DEEPSEEK_V3: "deepseek_v3",
    ToolFormat.DEEPSEEK_V31: "deepseek_v31",
    ToolFormat.DEEPSEEK_V32: "deepseek_v32",
    ToolFormat.DEEPSEEK_V32_EXP: "deepseek_v32",
    ToolFormat.DEEPSEEK_V4: "deepseek_v4",
    ToolFormat.DEEPSEEK_V41: Since(Version(0, 32), "deepseek_v41"),
    ToolFormat.FUNCTION_GEMMA: "functiongemma",
    ToolFormat.GEMMA4: "gemma4",
    ToolFormat.GIGACHAT3: "gigachat3",
    ToolFormat.GLM45: "glm45",
    ToolFormat.GLM47: "glm47",
    ToolFormat.GRANITE3: "granite",
    ToolFormat.GPT_OSS: "openai",
    ToolFormat.HERMES: "hermes",
    ToolFormat.HUNYUAN: "hy_v3",
    ToolFormat.INKLING: Since(Version(0, 26), "inkling"),
    ToolFormat.INTERNLM: "internlm",
    ToolFormat.K2_HORIZON: Since(Version(0, 32), "k2_horizon"),
    ToolFormat.KIMI_K2: "kimi_k2",
    ToolFormat.KIMI_K3: Since(Version(0, 29), "kimi_k3"),
    ToolFormat.LFM2: "lfm2",
    ToolFormat.LING3: Since(Version(0, 29), "ling3"),
    ToolFormat.LLAMA3: "llama3_json",
    ToolFormat.LONGCAT: "longcat",
    ToolFormat.MINICPM5: "minicpm5",
    ToolFormat.MINIMAX_M2: "minimax_m2",
    ToolFormat.MINIMAX_M3: Since(Version(0, 26), "minimax_m3"),
    ToolFormat.MISTRAL: "mistral",
    ToolFormat.MISTRAL_UNSPACED: "mistral",
    ToolFormat.MUSE: Since(Version(0, 29), "muse_glimmer"),
    ToolFormat.OLMO3: "olmo3",
    ToolFormat.POOLSIDE: "poolside_v1",
    ToolFormat.PYTHONIC: "llama4_pythonic",
    ToolFormat.QWEN_XML: "qwen3_coder",
    ToolFormat.SEED: "seed_oss",
    ToolFormat.STEP3: "step3",
    ToolFormat.STEP35: "step3p5",
}
_REASONING_PARSERS: Mapping[ReasoningFormat, str | Since] = {
    ReasoningFormat.THINKS_ALWAYS: "deepseek_r1",
    ReasoningFormat.THINKS_BY_DEFAULT: "qwen3",
    ReasoningFormat.THINKS_ON_REQUEST: "deepseek_v3",
    ReasoningFormat.DEEPSEEK_V4: "deepseek_v4",
    ReasoningFormat.DEEPSEEK_V41: Since(Version(0, 32), "deepseek_v41"),
    ReasoningFormat.GEMMA4: "gemma4",
    ReasoningFormat.GLM45: "glm45",
    ReasoningFormat.GPT_OSS: "openai_gptoss",
    ReasoningFormat.HUNYUAN: "hy_v3",
    ReasoningFormat.INKLING: Since(Version(0, 26), "inkling"),
    ReasoningFormat.K2_HORIZON: Since(Version(0, 32), "k2_horizon"),
    ReasoningFormat.KIMI_K2: "kimi_k2",
    ReasoningFormat.KIMI_K3: Since(Version(0, 29), "kimi_k3"),
    ReasoningFormat.LING3: Since(Version(0, 29), "ling3"),
    ReasoningFormat.MINIMAX_M2: "minimax_m2",
    ReasoningFormat.MINIMAX_M3: Since(Version(0, 26), "minimax_m3"),
    ReasoningFormat.MISTRAL: Since(Version(0, 29), "mistral"),
    ReasoningFormat.MUSE: Since(Version(0, 29), "muse_glimmer"),
    ReasoningFormat.NEMOTRON3: "nemotron_v3",
    ReasoningFormat.OLMO3: "olmo3",
    ReasoningFormat.POOLSIDE: "poolside_v1",
    ReasoningFormat.SEED: "seed_oss",
    ReasoningFormat.STEP35: "step3p5",
}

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
    tool_parsers=_TOOL_PARSERS,
    reasoning_parsers=_REASONING_PARSERS,
    spreading=Spreading(
        arguments=_rank_arguments,
        refusal=_group_refusal,
        address_variable="VLLM_HOST_IP",
        reserved_flags=(
            *("--nnodes", "--node-rank", "--master-addr", "--master-port", "--headless", "--api-server-count"),
            *("--distributed-executor-backend", "--tensor-parallel-size", "--pipeline-parallel-size"),
            *(f"--data-parallel-{name}" for name in ("size-local", "rank", "start-rank", "address", "backend")),
        ),
    ),
    dropped_quantizations={"bitsandbytes": Version(0, 29)},
)
