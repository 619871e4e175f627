"""A gateway's children. Its pods are a router's, with another command and a table for their config."""

from textgen_crds.gateway import GatewayMetadata, GatewaySpec
from textgen_operator.children.common import child, without_empty
from textgen_operator.children.disruption_budget import disruption_budget
from textgen_operator.children.network_policy import gateway_network_policy
from textgen_operator.children.router import router_deployment, router_pod
from textgen_operator.children.service import service
from textgen_operator.children.volumes import LIVE_PATH
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.resources import gateway_resources
from textgen_runtime.protocol import gateway
from textgen_runtime.protocol.pod import DRAIN_SECONDS


def gateway_children(
    owner: GatewayMetadata,
    spec: GatewaySpec,
    config: gateway.GatewayConfig,
    defaults: Defaults,
    live_service: Manifest | None = None,
) -> list[Manifest]:
    """Returns each child after those that it needs, so a plan may be cut short at any point."""
    name = names.gateway_child(owner.name, Kind.DEPLOYMENT).name
    table = {"data": {gateway.CONFIG_FILE: config.dump()}}
    children = [child(owner, Kind.CONFIG_MAP, name=name, component=names.GATEWAY) | table]
    if defaults.network_policy:
        children.append(gateway_network_policy(owner, defaults.network_policy))
    children += [
        service(owner, spec.service, live_service, component=names.GATEWAY),
        router_deployment(owner, names.GATEWAY, name, _pod(owner, spec, name, defaults), spec.replicas),
    ]
    if spec.replicas > 1:  # The budget of a single pod would only block its node's drain.
        children.append(disruption_budget(owner, component=names.GATEWAY, name=name))
    return children


def _pod(owner: GatewayMetadata, spec: GatewaySpec, config_map: str, defaults: Defaults) -> Manifest:
    template = router_pod(
        owner,
        names.GATEWAY,
        config_map,
        gateway.command(f"{LIVE_PATH}/{gateway.CONFIG_FILE}"),
        defaults,
        resources=without_empty(gateway_resources(spec.resources).model_dump()),
        drain_seconds=DRAIN_SECONDS,
    )
    given, own = spec.pods, template["metadata"]
    placement = given.model_dump(exclude={"labels", "annotations"}, exclude_none=True)
    metadata = {"labels": given.labels | own["labels"], "annotations": given.annotations}
    return {"metadata": without_empty(metadata), "spec": template["spec"] | without_empty(placement)}
