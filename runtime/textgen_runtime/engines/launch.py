"""How to start an engine: what an engine's file must provide, and what it is given."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from textgen_crds.engine import Degrees
from textgen_runtime.engines.lora import LORA_FLAGS
from textgen_runtime.models.formats import ReasoningFormat, ToolFormat
from textgen_runtime.models.profile import Profile, Task

LOOPBACK = "127.0.0.1"

# The weights are on disk before an engine starts, so it has no reason to call anyone.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "GLOO_SOCKET_IFNAME": "lo"}

MEETING_PORT = 29501
"""Where the engines of a group find rank 0. SGLang also takes the next few."""

# Left alone, each library picks an interface by its own rule. AMD's RCCL reads NCCL's variables, and HCCL is Ascend's.
_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME", "TP_SOCKET_IFNAME")

# Flags that both engines spell alike, and that the front depends on; each with what to do instead.
RESERVED_FLAGS = {
    "--host": "the engine listens on loopback, behind the runtime",
    "--port": "set service.port",
    "--model": "set model.uri",
    "--served-model-name": "set model.servedName",
    "--chat-template": "set model.chatTemplate",
    "--trust-remote-code": "set model.trustRemoteCode, which also downloads the code",
    "--tool-call-parser": "set engine.toolParser",
    "--reasoning-parser": "set engine.reasoningParser",
    "--api-key": "set auth.apiKeysSecretRef",
    "--ssl-certfile": "end TLS at a gateway in front of the Service",
    "--ssl-keyfile": "end TLS at a gateway in front of the Service",
    "--config": "write the file's settings as flags",
}


class Version(NamedTuple):
    major: int
    minor: int
    patch: int = 0

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"

    @classmethod
    def parse(cls, text: str) -> "Version":
        return cls(*map(int, text.removeprefix("v").split(".")))

    @classmethod
    def of_image(cls, image: str) -> "Version | None":
        tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
        match = re.match(r"v?\d+\.\d+\.\d+", tag)
        return cls.parse(match[0]) if match else None


class Parsers(NamedTuple):
    tool: str | None = None
    reasoning: str | None = None


class Since(NamedTuple):
    """A parser that the oldest supported version lacks, with the first version that is known to have it."""

    version: Version
    name: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """The spec's engine settings, resolved. `None` leaves a choice to the engine."""

    served_name: str
    version: Version | None = None
    """The engine's, if its image or the spec tells."""
    task: Task = "generate"
    profile: Profile = field(default_factory=Profile)
    images: bool | None = None
    """Whether requests may hold images; unknown until the model has been inspected."""
    on_cpu: bool = False
    dtype: str | None = None
    quantization: str | None = None
    max_model_len: int | None = None
    longest_fitting: int | None = None
    """The longest context that the cache holds by our estimate, if that is less than the model's own."""
    max_sequences: int | None = None
    """How many requests may run at once, where each needs a recurrent state."""
    memory_fraction: float | None = None
    enforce_eager: bool = False
    cpu_offload_gib: float | None = None
    degrees: Degrees = field(default_factory=Degrees)
    nodes: int = 1
    is_mixture: bool = True
    """False only if the model is known to have no experts."""
    parsers: Parsers = field(default_factory=Parsers)
    trust_remote_code: bool = False


@dataclass(frozen=True, slots=True)
class Location:
    """What differs between a pod and a laptop."""

    weights: str
    port: int
    chat_template: str | None
    keeps_cache: bool = False
    """The engine is given what an earlier pod compiled."""


@dataclass(frozen=True, slots=True)
class Command:
    argv: tuple[str, ...]
    env: Mapping[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Rank:
    """What differs between the pods of a group, and is known only once they run."""

    index: int
    address: str
    interface: str
    leader: str
    """The address of rank 0."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Spreading:
    """How an engine runs on several nodes."""

    arguments: Callable[[Degrees, Rank], list[str]]
    """What one rank adds to the arguments that all have."""
    address_variable: str
    """Tells the engine its own address. Without it, the engine finds that by opening a socket toward a public one."""
    reserved_flags: tuple[str, ...]
    """The flags that differ by rank, or follow from the group's size, and so may not be in extraArgs."""
    refusal: Callable[[Settings], str | None]
    """Why it cannot lay this parallelism out on the nodes, if so."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Launcher:
    name: str
    oldest: Version
    """The oldest version whose flags were checked."""
    arguments: Callable[[Settings, Location], list[str]]
    """What follows the Python interpreter."""
    env: Mapping[str, str]
    reserved_flags: Mapping[str, str]
    tool_parsers: Mapping[ToolFormat, str | Since]
    reasoning_parsers: Mapping[ReasoningFormat, str | Since]
    dropped_quantizations: Mapping[str, Version] = field(default_factory=dict)
    """Methods that the vendor's image lacks from this version on."""
    pooling: Callable[[str | None], str] | None = None
    """How it pools a model of this type, if it ignores what the model's files say."""
    reads_mistral_files: bool = True
    tasks: tuple[Task, ...] = ("generate", "embed", "rerank")
    takes_images: bool = True
    modules: tuple[str, ...] = ()
    """What its Python must have beside the distribution of its name, which does not bring these along."""
    spreading: Spreading | None = None

    def for_rank(self, degrees: Degrees, rank: Rank) -> Command:
        """Returns what one rank adds to its group's command. A variable that its container has already wins."""
        assert self.spreading, "the spec gives several nodes to no other engine"
        env = {self.spreading.address_variable: rank.address, **dict.fromkeys(_INTERFACE_VARIABLES, rank.interface)}
        return Command(tuple(self.spreading.arguments(degrees, rank)), env)

    def parsers_for(self, profile: Profile, version: Version | None) -> Parsers:
        """An engine of unknown version gets only what every supported one has."""

        def first(formats: Sequence[str], table: Mapping[Any, str | Since]) -> str | None:
            entries = (table[name] for name in formats if name in table)
            dated = (Since(self.oldest, entry) if isinstance(entry, str) else entry for entry in entries)
            return next((entry.name for entry in dated if entry.version <= (version or self.oldest)), None)

        return Parsers(
            first(profile.tool_formats, self.tool_parsers), first(profile.reasoning_formats, self.reasoning_parsers)
        )

    def refusal(self, extra_args: Sequence[str], *, in_group: bool = False) -> str | None:
        """Why these arguments may not be added, if so. Both engines take abbreviations; vLLM also `_` and `.key`."""
        of_ranks = self.spreading.reserved_flags if in_group and self.spreading else ()
        reserved = {**LORA_FLAGS, **self.reserved_flags}
        reserved |= dict.fromkeys(of_ranks, "set accelerator.nodes and engine.parallelism")
        for argument in extra_args:
            name = re.split(r"[=.\s]", argument, maxsplit=1)[0]
            if not name.startswith("--"):
                continue
            if name == "--":
                return "a bare -- is not a flag"
            for flag, remedy in reserved.items():
                if flag.startswith(name.replace("_", "-")):
                    return f"{name} would set {flag}, which textgen manages: {remedy}"
            if argument[len(name) :][:1].isspace():
                return f"{name} and its value are one item: write {name}=VALUE, or two items"
        return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    """One engine with all its settings, lacking only a location."""

    launcher: Launcher
    settings: Settings
    env: Mapping[str, str]
    extra_args: tuple[str, ...]

    def command(
        self, *, python: str, weights: str, port: int, chat_template: str | None = None, keeps_cache: bool = False
    ) -> Command:
        arguments = self.launcher.arguments(self.settings, Location(weights, port, chat_template, keeps_cache))
        env = {**_OFFLINE, **self.launcher.env, **self.env}
        if self.settings.nodes > 1 and self.launcher.spreading:  # Each rank has its own, in place of loopback.
            del env[self.launcher.spreading.address_variable]
            env = {name: value for name, value in env.items() if name not in _INTERFACE_VARIABLES or value != "lo"}
        return Command((python, *arguments, *self.extra_args), env)


def straddling_refusal(settings: Settings, together: int, named: str) -> str | None:
    """Returns a refusal unless `together` devices, which work as one, lie within a node or fill whole nodes."""
    count = settings.degrees.devices // settings.nodes
    if count % together and together % count:
        return f"{named} is {together}, which must divide accelerator.count, {count}, or be a multiple of it"
    return None


def flags(values: Mapping[str, object]) -> list[str]:
    """`--name=value`, so that no value can pass for a flag. True is a bare flag; False and None are left out."""
    return [
        name if value is True else f"{name}={value}"
        for name, value in values.items()
        if value is not None and value is not False
    ]
