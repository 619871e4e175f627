"""From the resource, its inspection and the administrator's defaults to typed settings.

Every default is decided here, once, for the operator and the CLI alike. The order of precedence is always the same: the
resource, then the administrator, then the engine x accelerator table.
"""

from dataclasses import dataclass, replace

from textgen_crds.core import Resources
from textgen_crds.service import TextGenService
from textgen_crds.spec import Spec
from textgen_crds.uri import HUB_SCHEMES, hub_location
from textgen_runtime.config.adapters import check_adapters, support_for
from textgen_runtime.config.defaults import NO_DEFAULTS, Defaults, EngineDefaults
from textgen_runtime.config.engine_settings import engine_settings, version_of
from textgen_runtime.config.errors import SpecError
from textgen_runtime.config.refusals import check_group, check_model, check_quantization
from textgen_runtime.config.resources import engine_resources, runtime_resources
from textgen_runtime.engines import launcher_for
from textgen_runtime.engines.accelerators import BUILDS, DEFAULT_ARCH, DEVICES, Build, Device
from textgen_runtime.engines.launch import Launch
from textgen_runtime.engines.lora import LORA
from textgen_runtime.protocol.adapters import AdapterSupport
from textgen_runtime.protocol.pod import LiveConfig, ServerConfig
from textgen_runtime.protocol.weights import Inspection, ModelRequest, WeightsFormat, claim_of


@dataclass(frozen=True, slots=True, kw_only=True)
class Resolved:
    service: TextGenService
    defaults: Defaults
    request: ModelRequest
    live: LiveConfig
    engine: Launch
    device: Device
    engine_image: str
    engine_resources: Resources
    runtime_image: str
    runtime_pull_policy: str
    runtime_resources: Resources
    adapters: AdapterSupport | None = None
    """`None` if the engine is started without LoRA."""

    @property
    def chat_template(self) -> str | None:
        return self.service.spec.model.chat_template

    def server_config(self, engine_url: str, weights: str | None, adapters_dir: str | None = None) -> ServerConfig:
        """`weights` is `None` for an engine that someone else started, whose parsers we then do not know either."""
        spec, settings = self.service.spec, self.engine.settings
        config = ServerConfig(
            engine=spec.engine.name,
            engine_url=engine_url,
            served_name=settings.served_name,
            model_id=_model_id(spec),
            weights_dir=weights,
            tool_parser=settings.parsers.tool is not None if weights else None,
            images=settings.images if weights else None,
            adapters_dir=adapters_dir if self.adapters else None,
            warmup=spec.warmup,
            drain_seconds=spec.rollout.drain_seconds,
            hang_seconds=spec.engine.hang_seconds or self.device.hang_seconds,
        )
        return config if settings.task == "generate" else config.model_copy(update={"task": settings.task})


def weights_request(service: TextGenService, defaults: Defaults = NO_DEFAULTS) -> ModelRequest:
    model = service.spec.model
    return ModelRequest(
        uri=model.uri,
        revision=model.revision,
        endpoint=model.endpoint or defaults.hub.mirror_for(model.uri),
        trust_remote_code=model.trust_remote_code,
        format=WeightsFormat(_table_row(service.spec)[1].weights),
    )


def resolve(
    service: TextGenService,
    inspection: Inspection | None = None,
    defaults: Defaults = NO_DEFAULTS,
    support: AdapterSupport | None = None,
) -> Resolved:
    """Without an inspection, all that depends on the model is left to the engine or sized for an empty model.

    Without `support`, adapters that have not been inspected are taken to be of the smallest rank.
    """
    spec = service.spec
    check_adapters(service)
    if support is None and spec.adapters is not None:
        support = support_for((), (adapter.uri for adapter in spec.adapters))
    launcher = launcher_for(spec.engine.name)
    device, build = _table_row(spec)
    admin_key = _admin_key(spec, defaults)
    admin = defaults.engines.get(admin_key, EngineDefaults())
    image = spec.engine.image or admin.image or defaults.mirrored(build.image)

    for field, extra_args in (
        ("spec.engine.extraArgs", spec.engine.extra_args),
        (f"the chart's engines.{admin_key}.extraArgs", admin.extra_args),
    ):
        if refusal := launcher.refusal(extra_args, in_group=spec.accelerator.nodes > 1):
            raise SpecError(f"{field}: {refusal}")

    own_env = {variable.name: variable.value or "" for variable in spec.engine.env if not variable.value_from}
    lora_args = LORA[spec.engine.name].arguments(support.rank, spec.accelerator.type) if support else ()
    extra = (*build.args, *lora_args, *admin.extra_args, *spec.engine.extra_args)
    version = version_of(spec, launcher, image)
    launch = Launch(
        launcher=launcher,
        settings=engine_settings(service, inspection, launcher, version, device, extra),
        env={**build.env, **(LORA[spec.engine.name].env if support else {}), **admin.env, **own_env},
        extra_args=extra,
    )
    check_group(spec, launch)
    if inspection:
        check_model(spec, launch, inspection)
    if version and _is_vendors(image, build, defaults):
        check_quantization(launch, inspection, version)
    request = weights_request(service, defaults)
    if inspection and inspection.converted_bytes and claim_of(request.uri):
        request = request.model_copy(update={"converted": True})
    return Resolved(
        service=service,
        defaults=defaults,
        request=request,
        live=_live(spec),
        engine=launch,
        device=device,
        engine_image=image,
        engine_resources=engine_resources(spec, launch, inspection, device.resource),
        runtime_image=spec.runtime.image or defaults.runtime_image,
        runtime_pull_policy=defaults.runtime_pull_policy,
        runtime_resources=runtime_resources(spec),
        adapters=support,
    )


def resolve_for_pods(
    service: TextGenService, inspection: Inspection | None, defaults: Defaults, support: AdapterSupport | None = None
) -> Resolved:
    """Also refuses what works only on the user's own machine."""
    resolved, spec = resolve(service, inspection, defaults, support), service.spec
    if spec.model.uri.startswith("file://"):
        raise SpecError(f"spec.model.uri: pods cannot read {spec.model.uri}: use pvc://claim/path or a hub")
    if local := next((each for each in spec.adapters or () if each.uri.startswith("file://")), None):
        raise SpecError(f"spec.adapters[{local.name}].uri: pods cannot read {local.uri}: use pvc://claim/path or a hub")
    if not resolved.engine_image:
        raise SpecError(
            f"spec.engine.image: required, as {spec.engine.name} has no stock {spec.accelerator.type} image; "
            f"the chart's engines.{_admin_key(spec, defaults)}.image can name one for all resources"
        )
    return resolved


def _live(spec: Spec) -> LiveConfig:
    live = LiveConfig(generation=spec.generation, guided=spec.guided, limits=spec.limits)
    origins = spec.service.cors_origins
    return live.model_copy(update={"cors_origins": origins}) if origins else live


def _arch(spec: Spec) -> str | None:
    return spec.accelerator.arch or DEFAULT_ARCH.get(spec.accelerator.type)


def _admin_key(spec: Spec, defaults: Defaults) -> str:
    """Which entry of the chart's `engines` applies."""
    pair = f"{spec.engine.name}/{spec.accelerator.type}"
    variant = f"{pair}/{_arch(spec)}"
    return variant if variant in defaults.engines else pair


def _table_row(spec: Spec) -> tuple[Device, Build]:
    accelerator, arch = spec.accelerator, _arch(spec)
    device, build = DEVICES[accelerator.type, arch], BUILDS[spec.engine.name, accelerator.type, arch]
    device = replace(device, resource=accelerator.resource_name or device.resource)
    if device.resource in spec.engine.resources.requests | spec.engine.resources.limits:
        raise SpecError(f"spec.engine.resources: leave out {device.resource}, and set accelerator.count")
    return device, build


def _is_vendors(image: str, build: Build, defaults: Defaults) -> bool:
    """Whether it is the table's image, in any version, and also if from the administrator's mirror."""
    repository = build.image.rpartition(":")[0]
    return image.startswith((f"{repository}:", f"docker.io/{repository}:", f"{defaults.mirrored(repository)}:"))


def _model_id(spec: Spec) -> str:
    """Returns a hub's org/name, or the last two parts of any other URI."""
    if spec.model.uri.startswith(HUB_SCHEMES):
        return hub_location(spec.model.uri)[0]
    return "/".join(spec.model.uri.partition("://")[2].strip("/").split("/")[-2:])
