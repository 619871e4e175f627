"""What the operator and a router tell each other.

A router runs in the runtime's image as `command(...)`. It listens on the same two ports as a model's pod, and its admin
port has `/healthz`, `/readyz`, `/status` and `/metrics`. It reads its config and its keys again twice a second, so
neither needs a restart. On SIGTERM it drains as the front does.
"""

from typing import Literal

from pydantic import ConfigDict, Field

from textgen_crds.base import Model
from textgen_crds.serving import Limits
from textgen_runtime.models.profile import Task
from textgen_runtime.protocol.pod import ADMIN_PORT, API_PORT, DRAIN_SECONDS, Config

CONFIG_FILE = "router.json"
REVISION_HEADER = "x-textgen-revision"

Policy = Literal["prefix", "leastLoad"]


def command(config_file: str, keys_folder: str | None) -> list[str]:
    """The command line of a service's router. `keys_folder` is where the Secret of `auth` is mounted, if anywhere."""
    keys = ["--api-keys", keys_folder] if keys_folder else []
    return ["python", "-m", "textgen_runtime.router", "--config", config_file, *keys]


class PodSet(Model):
    """The pods of one side: the stable one, or a canary."""

    hosts: list[str]
    """Names or addresses. In a cluster it is one headless Service, which publishes not-ready addresses too."""
    revision: int | None = None
    """The number for REVISION_HEADER and the router's metrics. A pod that sends that header itself is believed."""
    port: int = API_PORT
    admin_port: int = ADMIN_PORT


class Canary(PodSet):
    """A pod that both sides' hosts lead to counts as the canary's."""

    weight: int = Field(ge=0, le=100)
    """The percentage of conversations. At 0 it gets nothing, even while no stable pod is ready."""
    served_name: str | None = None
    """If it is not the stable side's, each of the two names leads to its own side."""


class RouterConfig(Config):
    service: str
    """As `service_identity` gives it. A pod that names another service in its status gets no request."""
    stable: PodSet
    canary: Canary | None = None
    revisions: dict[str, int] = Field({})
    """By address, the pods whose revision is not their side's, as during a rollout."""
    policy: Policy = "prefix"
    # With the next six, a router answers for the pods while none is ready.
    model_id: str = ""
    task: Task = "generate"
    served_name: str
    adapters: list[str] = Field([])
    presets: list[str] = Field([])
    context_length: int | None = None
    preset_adapters: dict[str, str] = Field({})
    """The adapter of each preset that has one."""
    limits: Limits = Limits()
    """A router holds as many requests as one replica takes and queues, each for `requestTimeoutSeconds` at most."""
    cors_origins: list[str] = Field([])
    sleeps: bool = False
    """Having no pod is then healthy, so /health stays 200."""
    unavailable: str | None = None
    """Why no pod will become ready. While none is, requests get a 503 with this cause, and so do those already held."""
    drain_seconds: int = DRAIN_SECONDS


class RouterStatus(Model):
    """The body of /status. With `?wait=SECONDS` it comes only once a request is held, or after that long, 10 at most.

    Only requests for the model count here: never one with a wrong key, /health or /v1/models.
    """

    model_config = ConfigDict(extra="ignore")

    version: Literal[1] = 1
    draining: bool = False
    config_digest: str | None = None
    """The `digest` of the config in use."""
    rejection: str | None = None
    """Why a newer config could not be used."""
    held: int = 0
    """Requests that wait for a pod to become ready."""
    relaying: int = 0
    """Requests that are with a pod, and so also in that pod's own status."""
    idle_seconds: float | None = None
    """Since the last request ended, even with a 503. It is 0 during a request, and None if none has come yet."""
    up_seconds: float = 0
    ready_pods: int = 0
    """The stable pods that it would send a request to now."""
    seconds_without_pods: float = 0
    """For how long `ready_pods` has been 0."""
    ready_canary_pods: int = 0
    unknown_keys: int = 0
    """Grows when an unknown API key is first seen, as a pod's does."""
    has_keys: bool | None = None
    """Whether the Secret gave any key; unknown without `auth`."""
