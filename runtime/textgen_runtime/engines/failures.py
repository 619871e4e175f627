"""Why an engine died, read from the end of its log.

Engines die of the same few causes in nearly the same words, and report them far above their last line. Only the
matching line is quoted, since other lines may hold a prompt.
"""

import re
from dataclasses import dataclass

from textgen_runtime.engines.mindformers_models import MISMATCH
from textgen_runtime.engines.worker import CANNOT_START

_QUOTE_LIMIT = 300
# What the engines write when extraArgs has them log requests. A prompt there may look like any signature.
_REQUEST_LOG = re.compile(r"Received request |Request \S+ details: |Generated response |Receive: obj=|Finish: obj=")
_SIGILL = 128 + 4
_WRONG_BUILD = "the image was built for other hardware: check accelerator.arch and engine.image"

# reason, pattern, remedy. The first row that matches any line wins.
_SIGNATURES = (
    (
        "VersionMismatch",
        f"^{CANNOT_START}{MISMATCH}",
        "install the versions named: the driver on the node, and the rest in engine.image",
    ),
    (
        "BadEngineFlag",
        r"error: (unrecognized arguments|argument |ambiguous option)|invalid tool call parser",
        "mend engine.extraArgs or the setting named, or use an image whose engine takes it",
    ),
    (
        "ContextTooLong",
        r"larger than the available KV cache memory|is greater than the derived (max_model_len|context_length)",
        "lower engine.maxModelLen",
    ),
    (
        "TooManySequences",
        r"exceeds available Mamba cache blocks",
        "set accelerator.memory to the device's size, or give a lower --max-num-seqs in engine.extraArgs",
    ),
    (
        "DeviceOutOfMemory",
        r"(CUDA|HIP|NPU) out of memory|OutOfMemoryError|No available memory for the cache blocks|Not enough memory\."
        r"|Cannot auto-fit max_model_len",
        "use a quantized model, lower engine.maxModelLen, or raise accelerator.count or nodes",
    ),
    (
        "DeviceInUse",
        r"Free memory on device .* is less than desired",
        "something else uses the device: lower engine.memoryFraction",
    ),
    ("UnsupportedDtype", r"Bfloat16 is only supported on GPUs", "set engine.dtype: float16"),
    (
        "IllegalInstruction",
        r"[Ii]llegal instruction|no kernel image is available|invalid device function",
        _WRONG_BUILD,
    ),
    (
        "DriverTooOld",
        r"driver on your system is too old|driver version is insufficient",
        "upgrade the node's driver (NVIDIA's stock images need R580), or set an older engine.image",
    ),
    (
        "NoDevice",
        r"Failed to infer device type|No (CUDA|HIP) GPUs are available|Found no NVIDIA driver",
        "check accelerator.type, and the node's device plugin and container runtime",
    ),
    (
        "AdaptersNeedDevice",
        r"pin_memory=True requires a CUDA|Cannot access accelerator device when none is available",
        "SGLang cannot load LoRA on a CPU: remove adapters, or use engine.name vllm or transformers",
    ),
    (
        "RemoteCodeNeeded",
        r"contains custom code which must be executed",
        "read the model's code, then set model.trustRemoteCode: true",
    ),
    (
        "UnsupportedModel",
        r"Unknown quantization method|architectures .* are not supported"
        r"|does not recognize this architecture|has no SGL[a-z]+ implementation",
        "set a newer engine.image, or another engine.name",
    ),
    (
        "WrongImage",
        r"No module named '?(vllm|sglang|textgen_runtime|torch|transformers|mindformers|mindspore)'?\)?$",
        "engine.image does not hold the engine in engine.name",
    ),
)


@dataclass(frozen=True, slots=True)
class EngineFailure:
    reason: str
    message: str


def explain_exit(exit_code: int, log: str) -> EngineFailure | None:
    """`None` if the cause is not a known one."""
    lines = [line for line in re.sub(r"\x1b\[[0-9;]*m", "", log).splitlines() if not _REQUEST_LOG.search(line)]
    for reason, pattern, remedy in _SIGNATURES:
        if line := next((line for line in lines if re.search(pattern, line)), None):
            # Drop the logger's prefix: a process id and a time would make each crash a new message.
            said = re.sub(r"^(\(\w+ pid=\d+\) *)?((ERROR|INFO|WARNING) [-\d: ]+)?(\[[^\]]*\] *)?", "", line).strip()
            return EngineFailure(reason, f'the engine said "{said[:_QUOTE_LIMIT]}": {remedy}')
    if line := next((line for line in lines if line.startswith(CANNOT_START)), None):
        return EngineFailure("WorkerCannotStart", line.removeprefix(CANNOT_START)[: 2 * _QUOTE_LIMIT])
    if exit_code == _SIGILL:
        return EngineFailure("IllegalInstruction", f"the engine died of an illegal instruction: {_WRONG_BUILD}")
    return None
