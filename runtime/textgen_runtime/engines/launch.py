"""How to start an engine: what an engine's file must provide, and what it is given."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from textgen_runtime.engines.families import Family
from textgen_runtime.models.profile import Profile, Task

LOOPBACK = "127.0.0.1"

# The weights are on disk before an engine starts, so it has no reason to call anyone.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "GLOO_SOCKET_IFNAME": "lo"}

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


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """The spec's engine settings, resolved. `None` leaves a choice to the engine."""

    served_name: str
    task: Task = "generate"
    profile: Profile = field(default_factory=Profile)
    images: bool | None = None
    """Whether requests may hold images; unknown until the model has been inspected."""
    dtype: str | None = None
    quantization: str | None = None
    max_model_len: int | None = None
    memory_fraction: float | None = None
    enforce_eager: bool = False
    cpu_offload_gib: float | None = None
    tensor_parallelism: int = 1
    pipeline_parallelism: int = 1
    parsers: Parsers = field(default_factory=Parsers)
    trust_remote_code: bool = False


@dataclass(frozen=True, slots=True)
class Location:
    """What differs between a pod and a laptop."""

    weights: str
    port: int
    chat_template: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Launcher:
    name: str
    oldest: Version
    """The oldest version whose flags were checked."""
    arguments: Callable[[Settings, Location], list[str]]
    """What follows the Python interpreter."""
    env: Mapping[str, str]
    reserved_flags: Mapping[str, str]
    parsers: Mapping[Family, Parsers]
    tasks: tuple[Task, ...] = ("generate", "embed", "rerank")
    takes_images: bool = True
    modules: tuple[str, ...] = ()
    """What its Python must have beside the distribution of its name, which does not bring these along."""

    def refusal(self, extra_args: Sequence[str]) -> str | None:
        """Why these arguments may not be added, if so. Both engines take abbreviations; vLLM also `_` and `.key`."""
        for argument in extra_args:
            name = re.split(r"[=.\s]", argument, maxsplit=1)[0]
            if not name.startswith("--"):
                continue
            if name == "--":
                return "a bare -- is not a flag"
            for flag, remedy in self.reserved_flags.items():
                if flag.startswith(name.replace("_", "-")):
                    return f"{name} would set {flag}, which textgen manages: {remedy}"
            if argument[len(name) :][:1].isspace():
                return f"{name} and its value are one item: write {name}=VALUE, or two items"
        return None


@dataclass(frozen=True, slots=True)
class Command:
    argv: tuple[str, ...]
    env: Mapping[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    """One engine with all its settings, lacking only a location."""

    launcher: Launcher
    settings: Settings
    env: Mapping[str, str]
    extra_args: tuple[str, ...]

    def command(self, *, python: str, weights: str, port: int, chat_template: str | None = None) -> Command:
        arguments = self.launcher.arguments(self.settings, Location(weights, port, chat_template))
        return Command((python, *arguments, *self.extra_args), {**_OFFLINE, **self.launcher.env, **self.env})


def flags(values: Mapping[str, object]) -> list[str]:
    """`--name=value`, so that no value can pass for a flag. True is a bare flag; False and None are left out."""
    return [
        name if value is True else f"{name}={value}"
        for name, value in values.items()
        if value is not None and value is not False
    ]
