"""All the children that a service has for the sake of its routers."""

from textgen_crds.service import Metadata
from textgen_operator.children.common import child
from textgen_operator.children.disruption_budget import disruption_budget
from textgen_operator.children.pod import server_config_of
from textgen_operator.children.router import router_deployment, service_router_pod
from textgen_operator.children.service import pods_host, pods_service
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_operator.observe.observed import Controls
from textgen_operator.observe.revisions import Settings
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.protocol.pod import service_identity
from textgen_runtime.protocol.router import CONFIG_FILE, PodSet, RouterConfig


def router_config(owner: Metadata, controls: Controls, server: Manifest, settings: Settings) -> RouterConfig:
    """Returns what follows from the spec and from the revision with this template and these settings."""
    front = server_config_of(server)
    return RouterConfig(
        service=service_identity(owner.namespace or "default", owner.name),
        stable=PodSet(hosts=[pods_host(owner, names.SERVER)]),
        policy=controls.routers.policy,
        model_id=front.model_id,
        task=front.task,
        served_name=front.served_name,
        adapters=[adapter.name for adapter in settings.adapters],
        presets=[preset.name for preset in settings.generation.presets],
        preset_adapters={preset.name: preset.adapter for preset in settings.generation.presets if preset.adapter},
        limits=controls.limits,
        cors_origins=controls.service.cors_origins,
        sleeps=bool(controls.zero_after_seconds),
        drain_seconds=controls.rollout.drain_seconds,
    )


def routers_inputs(owner: Metadata, config: RouterConfig) -> list[Manifest]:
    """Returns the routers' ConfigMap, and the headless Service by which they find the serving pods."""
    name = names.router_child(owner.name, Kind.CONFIG_MAP).name
    config_map = child(owner, Kind.CONFIG_MAP, name=name, component=names.ROUTER)
    return [config_map | {"data": {CONFIG_FILE: config.dump()}}, pods_service(owner, names.SERVER)]


def running_routers(owner: Metadata, controls: Controls, server: Manifest, defaults: Defaults) -> list[Manifest]:
    name, replicas = names.router_child(owner.name, Kind.DEPLOYMENT).name, controls.routers.replicas
    template = service_router_pod(owner, server, controls.rollout.drain_seconds, defaults)
    budget = [disruption_budget(owner, component=names.ROUTER, name=name)] if replicas > 1 else []
    return [router_deployment(owner, names.ROUTER, name, template, replicas), *budget]
