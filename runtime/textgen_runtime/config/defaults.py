"""The administrator's defaults, in the shape of the chart's values. A resource's own fields win over them."""

from pydantic import Field

from textgen_crds.base import Model


class EngineDefaults(Model):
    image: str | None = None
    env: dict[str, str] = Field({})
    extra_args: list[str] = Field([])


class Hub(Model):
    endpoint: str | None = None


class Defaults(Model):
    runtime_image: str = "textgen:0.1.0"
    runtime_pull_policy: str = "IfNotPresent"
    engines: dict[str, EngineDefaults] = Field({})
    """By engine and accelerator, such as `vllm/nvidia`."""
    hub: Hub = Hub()


NO_DEFAULTS = Defaults()
