"""The administrator's defaults, in the shape of the chart's values. A resource's own fields win over them."""

from pydantic import Field, JsonValue

from textgen_crds.base import Model


class EngineDefaults(Model):
    image: str | None = None
    env: dict[str, str] = Field({})
    extra_args: list[str] = Field([])


class Hub(Model):
    endpoint: str | None = None

    def mirror_for(self, uri: str) -> str | None:
        return self.endpoint if self.endpoint and uri.startswith("hf://") else None


class NodeCache(Model):
    root: str | None = None


class Jobs(Model):
    node_selector: dict[str, str] = Field({})
    """Where the Jobs run that need none of their service's devices."""


class PodTemplateRights(Model):
    allow_host_access: bool = False
    allow_privilege: bool = False
    allow_service_accounts: bool = False


class NetworkPeers(Model):
    """Who may reach each port of a model's pods, as NetworkPolicy peers. An empty list is everyone."""

    api_from: list[JsonValue] = Field([])
    admin_from: list[JsonValue] = Field([])


class Defaults(Model):
    runtime_image: str = "textgen:0.2.0"
    runtime_pull_policy: str = "IfNotPresent"
    engines: dict[str, EngineDefaults] = Field({})
    """By engine and accelerator, such as `vllm/nvidia`, or with an architecture, such as `sglang/amd/gfx950`."""
    hub: Hub = Hub()
    registry_mirror: str | None = None
    image_pull_secrets: list[str] = Field([])
    node_cache: NodeCache = NodeCache()
    fixed_ids: bool = True
    """Whether pods name their user and group. If not, the cluster assigns them, as OpenShift does."""
    jobs: Jobs = Jobs()
    pod_template: PodTemplateRights = PodTemplateRights()
    network_policy: NetworkPeers | None = None
    namespaces: list[str] = Field([])
    """Those that the operator watches; all if empty."""

    def mirrored(self, image: str) -> str:
        """A stock image, with the mirror in place of its registry."""
        if not self.registry_mirror or not image:
            return image
        first, slash, rest = image.partition("/")
        has_registry = slash and ("." in first or ":" in first)
        return f"{self.registry_mirror.rstrip('/')}/{rest if has_registry else image}"


NO_DEFAULTS = Defaults()
