"""The engine x accelerator table: what a pod needs to use each kind of device, and which image runs there."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, slots=True, kw_only=True)
class Device:
    resource: str | None
    """What the vendor's device plugin offers. Nodes are tainted under the same name."""
    counts: frozenset[int] = frozenset(range(1, 17))
    """How many of them the plugin gives to one pod."""
    in_a_node: int = 8
    """How many the vendor's usual server has. A model that needs more is offered more nodes."""
    memory_label: str | None = None
    """The node label in which the vendor's labeller gives one device's memory."""
    fp8: bool = False
    """Engines can quantize to fp8 while they load a model onto it."""
    bfloat16: bool = True
    groups: tuple[int, ...] = ()
    """Groups that own the device files."""
    unconfined: bool = False
    """Needs seccomp off, and so a namespace at the `privileged` Pod Security level."""
    root: bool = False
    """Needs UID 0, and so a namespace at the `baseline` Pod Security level."""
    keeps_entrypoint: bool = False
    """The image's entrypoint sets up the toolkit and then runs its arguments."""
    hang_seconds: int = 90
    """How long a busy engine may show no progress before it counts as hung."""


@dataclass(frozen=True, slots=True)
class Build:
    image: str
    """Empty where the user must bring one."""
    env: Mapping[str, str] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    weights: str = "huggingface"
    """The format that it reads: a `WeightsFormat`."""


_VIDEO_GROUP = 44
DEFAULT_ARCH = {"amd": "gfx942", "ascend": "910b"}

# As root, like AMD's own examples: /dev/kfd belongs to the group render, whose number differs from host to host.
_AMD = Device(
    resource="amd.com/gpu",
    memory_label="amd.com/gpu.vram",
    fp8=True,
    groups=(_VIDEO_GROUP,),
    unconfined=True,
    root=True,
)


def _ascend(resource: str, *counts: int) -> Device:
    return Device(
        resource=resource,
        counts=frozenset(counts),
        memory_label="mind-cluster/npu-chip-memory",
        root=True,
        keeps_entrypoint=True,
    )


DEVICES: Mapping[tuple[str, str | None], Device] = {
    ("nvidia", None): Device(resource="nvidia.com/gpu", memory_label="nvidia.com/gpu.memory", fp8=True),
    ("amd", "gfx942"): _AMD,
    ("amd", "gfx950"): _AMD,
    ("ascend", "910b"): _ascend("huawei.com/Ascend910", *range(1, 9)),
    ("ascend", "a3"): replace(_ascend("huawei.com/Ascend910", 1, *range(2, 17, 2)), in_a_node=16),
    ("ascend", "310p"): replace(_ascend("huawei.com/Ascend310P", *range(1, 17)), bfloat16=False),
    ("cpu", None): Device(resource=None, hang_seconds=300),  # One long prompt is minutes of silence.
}


def device_of(kind: str, arch: str | None = None) -> Device:
    return DEVICES[kind, arch or DEFAULT_ARCH.get(kind)]


# Left alone, an engine on CPU sizes its KV cache by the node's memory, whatever the pod asked for.
CPU_KV_CACHE_GIB = 4
_VLLM_CPU = {"VLLM_CPU_KVCACHE_SPACE": str(CPU_KV_CACHE_GIB)}
_SGLANG_CPU = ("--device=cpu", "--max-total-tokens=32768")
_SGLANG_NPU = ("--device=npu", "--attention-backend=ascend")

BUILDS: Mapping[tuple[str, str, str | None], Build] = {
    ("vllm", "nvidia", None): Build("vllm/vllm-openai:v0.32.0"),
    ("vllm", "amd", "gfx942"): Build("vllm/vllm-openai-rocm:v0.32.0"),
    ("vllm", "amd", "gfx950"): Build("vllm/vllm-openai-rocm:v0.32.0"),
    ("vllm", "ascend", "910b"): Build("quay.io/ascend/vllm-ascend:v0.30.0"),
    ("vllm", "ascend", "a3"): Build("quay.io/ascend/vllm-ascend:v0.30.0-a3"),
    ("vllm", "ascend", "310p"): Build("quay.io/ascend/vllm-ascend:v0.30.0-310p"),
    ("vllm", "cpu", None): Build("vllm/vllm-openai-cpu:v0.32.0", env=_VLLM_CPU),
    ("sglang", "nvidia", None): Build("lmsysorg/sglang:v1.0.1"),
    ("sglang", "amd", "gfx942"): Build("lmsysorg/sglang:v0.5.23-rocm720-mi30x"),
    ("sglang", "amd", "gfx950"): Build("lmsysorg/sglang:v0.5.23-rocm720-mi35x"),
    ("sglang", "ascend", "910b"): Build("quay.io/ascend/sglang:v0.5.14-cann9.0.0-910b", args=_SGLANG_NPU),
    ("sglang", "ascend", "a3"): Build("quay.io/ascend/sglang:v0.5.14-cann9.0.0-a3", args=_SGLANG_NPU),
    ("sglang", "cpu", None): Build("", args=_SGLANG_CPU),  # The makers' CPU image runs only on recent Xeons.
    # The worker's images are built from images/, and are in no registry: the chart's values name yours.
    ("transformers", "nvidia", None): Build("", args=("--device=cuda",), weights="safetensors"),
    ("transformers", "amd", "gfx942"): Build("", args=("--device=cuda",), weights="safetensors"),  # as torch calls ROCm
    ("transformers", "amd", "gfx950"): Build("", args=("--device=cuda",), weights="safetensors"),
    ("transformers", "cpu", None): Build("", args=("--device=cpu",), weights="safetensors"),
    ("mindformers", "ascend", "910b"): Build("", args=("--device=ascend",), weights="mindformers-ascend"),
    ("mindformers", "ascend", "a3"): Build("", args=("--device=ascend",), weights="mindformers-ascend"),
    ("mindformers", "cpu", None): Build("", args=("--device=cpu",), weights="mindformers"),
}
