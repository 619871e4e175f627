"""spec.accelerator and spec.engine: what computes."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from textgen_crds.base import Model, cel
from textgen_crds.core import Env, Image, Resources
from textgen_crds.quantity import Quantity

_ARCHITECTURES = {"amd": ["gfx942", "gfx950"], "ascend": ["910b", "a3", "310p"]}
_ARCH_OF_TYPE = "arch must be gfx942 or gfx950 for amd, 910b, a3 or 310p for ascend, and unset otherwise"
_CPU_HAS_NO_DEVICES = "count, memory and resourceName do not apply to type cpu: use engine.resources"
_ASCEND_COUNTS = "count must be at most 8 for ascend 910b, and 1 or even for a3"
_WORKER_LACKS = "quantization, cpuOffload and version need name vllm or sglang"
_WORKER_EXPERTS = "parallelism.expert needs name vllm or sglang"
_WORKER_PARSERS = (
    "with transformers and mindformers, toolParser is hermes or none, and reasoningParser is qwen3, deepseek_r1 or none"
)

WORKER_ENGINES = ["transformers", "mindformers"]
_TOOL_PARSERS = ["hermes", "none"]
_REASONING_PARSERS = ["qwen3", "deepseek_r1", "none"]
_NO_WORKER = f"!has(self.name) || !(self.name in {WORKER_ENGINES})"

_Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*$", max_length=63)]


class Accelerator(Model):
    model_config = cel(
        {
            " || ".join(
                ["!has(self.arch)", *(f"self.type == '{t}' && self.arch in {a}" for t, a in _ARCHITECTURES.items())]
            ): _ARCH_OF_TYPE,
            "self.type != 'cpu' || !has(self.resourceName) && !has(self.memory)"
            " && (!has(self.count) || self.count == 1)": _CPU_HAS_NO_DEVICES,
            "self.type != 'ascend' || !has(self.count) || (!has(self.arch) || self.arch == '910b' ? self.count <= 8"
            " : self.arch != 'a3' || self.count == 1 || self.count % 2 == 0)": _ASCEND_COUNTS,
        }
    )

    type: Literal["nvidia", "amd", "ascend", "cpu"]
    """The kind of device."""
    count: int = Field(1, ge=1, le=16)
    """Devices on each of a replica's nodes."""
    nodes: int = Field(1, ge=1, le=64)
    """Nodes for each replica, with one pod on each. Above 1 it needs vllm or sglang."""
    arch: Literal["gfx942", "gfx950", "910b", "a3", "310p"] | None = None
    """Picks the image's variant; gfx942 for amd and 910b for ascend if unset."""
    memory: str | None = Field(None, pattern=r"^[1-9][0-9]*(\.[0-9]+)?[MGT]i?$", max_length=16)
    """One device's memory, such as 24Gi. Weights that exceed it are refused; if unset, node labels give a warning."""
    resource_name: str | None = Field(None, pattern=r"^[a-z0-9][-.a-z0-9]*/[A-Za-z0-9][-A-Za-z0-9_.]*$", max_length=253)
    """The resource that the device plugin offers, such as nvidia.com/mig-3g.40gb; the vendor's usual one if unset."""

    @property
    def devices(self) -> int:
        """The devices of one replica. On cpu, a pod counts as one."""
        return self.count * self.nodes

    @model_validator(mode="after")
    def _fits_type(self) -> Self:
        if self.arch and self.arch not in _ARCHITECTURES.get(self.type, []):
            raise ValueError(_ARCH_OF_TYPE)
        if self.type == "cpu" and (self.resource_name or self.memory or self.count != 1):
            raise ValueError(_CPU_HAS_NO_DEVICES)
        too_many = self.type == "ascend" and self.arch in (None, "910b") and self.count > 8
        if too_many or (self.arch == "a3" and self.count > 1 and self.count % 2):
            raise ValueError(_ASCEND_COUNTS)
        return self


class Degrees(NamedTuple):
    """A replica's parallelism, with nothing left unset."""

    tensor: int = 1
    pipeline: int = 1
    data: int = 1
    expert: bool = False

    @property
    def devices(self) -> int:
        return self.tensor * self.pipeline * self.data


class Parallelism(Model):
    tensor: int | None = Field(None, ge=1, le=128)
    """Devices that share each layer; all that pipeline and data leave if unset."""
    pipeline: int | None = Field(None, ge=1, le=64)
    """Stages into which the layers are cut; if unset, accelerator.nodes, or 1 where tensor or data spans the nodes."""
    data: int = Field(1, ge=1, le=1024)
    """Parts of a replica that each take their own requests. In a mixture of experts they share the experts."""
    expert: bool = False
    """Give each device some of the experts whole, instead of a slice of every one."""

    def degrees(self, accelerator: Accelerator) -> Degrees:
        """Fills in what is unset. The spec is valid only if the result takes exactly the replica's devices."""
        stays_on_a_node = self.tensor * self.data == accelerator.count if self.tensor else self.data == 1
        pipeline = self.pipeline or (accelerator.nodes if stays_on_a_node else 1)
        tensor = self.tensor or accelerator.devices // (pipeline * self.data)
        return Degrees(tensor, pipeline, self.data, self.expert)


class Engine(Model):
    # The plain spellings. Resolving the spec also catches abbreviations, and each engine's own flags.
    model_config = cel(
        {
            "!has(self.extraArgs) || self.extraArgs.all(arg, !arg.matches("
            "'^--(host|port|model|model.path|grammar.backend|structured.outputs.config)([=. ]|$)'))": (
                "extraArgs may not set the host, the port, the model or the grammar back end"
            ),
            f"{_NO_WORKER} || !has(self.quantization) && !has(self.cpuOffload) && !has(self.version)": _WORKER_LACKS,
            f"{_NO_WORKER} || !has(self.parallelism) || !has(self.parallelism.expert)"
            " || !self.parallelism.expert": _WORKER_EXPERTS,
            f"{_NO_WORKER} || (!has(self.toolParser) || self.toolParser in {_TOOL_PARSERS})"
            f" && (!has(self.reasoningParser) || self.reasoningParser in {_REASONING_PARSERS})": _WORKER_PARSERS,
        }
    )

    name: Literal["vllm", "sglang", "transformers", "mindformers"] = "vllm"
    """The inference engine. transformers and mindformers run on textgen's own worker, on one device."""
    image: Image | None = None
    """The engine's image; the chart's, or else the vendor's for this accelerator, if unset."""
    version: str | None = Field(None, pattern=r"^v?[0-9]+\.[0-9]+(\.[0-9]+)?$", max_length=32)
    """The engine's version, which decides the parsers that it is given; read from the image's tag if unset."""
    dtype: Literal["auto", "float16", "bfloat16", "float32"] | None = None
    """The type of weights and activations; the checkpoint's if unset."""
    quantization: _Word | None = None
    """A quantization method in the engine's spelling, such as awq or fp8; the checkpoint's if unset."""
    max_model_len: int | None = Field(None, ge=1, le=2**31 - 1)
    """The most tokens in prompt and reply together; the longest that the model and its cache allow if unset."""
    memory_fraction: float | None = Field(None, gt=0, le=1)
    """The share of each device's memory: for everything in vLLM, for weights and KV cache only in SGLang."""
    enforce_eager: bool = False
    """Capture no graphs: a faster start and less memory, for slower decoding."""
    cpu_offload: Quantity | None = None
    """How much of each device's weights stays in host memory. SGLang rounds it up to whole GiB."""
    parallelism: Parallelism = Parallelism()
    """How the model is spread over a replica's devices. tensor, pipeline and data must multiply to their number."""
    tool_parser: _Word | None = None
    """The engine's parser of tool calls, or none; chosen by the model's chat template if unset."""
    reasoning_parser: _Word | None = None
    """The engine's parser of reasoning, or none; chosen by the model's chat template if unset."""
    hang_seconds: int | None = Field(None, ge=10, le=86400)
    """How long a busy engine may show no progress before it is restarted; 90 if unset, and 300 on cpu."""
    resources: Resources = Resources()
    """CPU and memory of the engine. What is not named here is requested by the model's size, with no limit."""
    env: Env = Field([])
    """Variables of the engine. They win over the chart's and the built-in ones."""
    extra_args: list[Annotated[str, Field(max_length=4096)]] = Field([], max_length=64)
    """Further arguments of the engine, put last. They may not set its host, port, model or grammar back end."""

    @model_validator(mode="after")
    def _worker_can(self) -> Self:
        if self.name not in WORKER_ENGINES:
            return self
        if self.quantization or self.cpu_offload or self.version:
            raise ValueError(_WORKER_LACKS)
        if self.parallelism.expert:
            raise ValueError(_WORKER_EXPERTS)
        if self.tool_parser not in (None, *_TOOL_PARSERS) or self.reasoning_parser not in (None, *_REASONING_PARSERS):
            raise ValueError(_WORKER_PARSERS)
        return self
