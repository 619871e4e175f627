"""The objects that the operator would make for a new resource, with no cluster at hand."""

from collections.abc import Sequence
from dataclasses import replace

from textgen_crds.gateway import TextGenGateway
from textgen_crds.service import TextGenService
from textgen_crds.spec import EXPOSED_WITHOUT_AUTH
from textgen_operator.children.api_keys import with_keys
from textgen_operator.children.blueprint import blueprint
from textgen_operator.children.child_metadata import with_child_metadata
from textgen_operator.children.claim import claim
from textgen_operator.children.config_map import config_map
from textgen_operator.children.deployment import Pace, deployment, paused
from textgen_operator.children.disruption_budget import disruption_budget, group_budget, needs_budget
from textgen_operator.children.gateway import gateway_children
from textgen_operator.children.group import group_name, group_network, stateful_set
from textgen_operator.children.job import fetch_step, inspect_step
from textgen_operator.children.network_policy import network_policy
from textgen_operator.children.pod import pod_template
from textgen_operator.children.routing import router_config, routers_inputs, running_routers
from textgen_operator.children.service import service, url
from textgen_operator.kube import names
from textgen_operator.kube.objects import Manifest, name_of
from textgen_operator.observe.gateway import Member
from textgen_operator.observe.groups import GroupRecord
from textgen_operator.observe.observed import Controls
from textgen_operator.observe.revisions import Settings
from textgen_operator.observe.shape import shape_of, variant_of
from textgen_operator.plan.gateway_table import Table, gateway_table
from textgen_runtime.config.defaults import NO_DEFAULTS, Defaults
from textgen_runtime.config.errors import SpecError
from textgen_runtime.protocol.weights import Inspection


def render(
    resource: TextGenService, inspection: Inspection | None = None, defaults: Defaults = NO_DEFAULTS
) -> list[Manifest]:
    """Without an inspection the commit is as the spec spells it, and sizes and parsers are those of no model."""
    owner, spec, design = resource.metadata, resource.spec, blueprint(resource, inspection, defaults)
    if spec.service.is_exposed and not spec.auth:
        raise SpecError(EXPOSED_WITHOUT_AUTH)
    template = with_keys(pod_template(design), spec.keys_secret)
    nodes = spec.accelerator.nodes
    controls = Controls(**{field: getattr(spec, field) for field in Controls.model_fields})
    objects = [
        inspect_step(design).job(),
        config_map(owner, {variant_of(template).live_file: design.resolved.live.dump()}),
        service(owner, spec.service, component=names.ROUTER if controls.routed else names.SERVER),
    ]
    if defaults.network_policy:
        objects.append(network_policy(owner, defaults.network_policy, routed=controls.routed))
    if needs_budget(spec.replicas, shape_of(template)):
        objects.append(disruption_budget(owner) if nodes == 1 else group_budget(owner, spec.replicas * nodes))
    if design.store.managed:
        objects.append(claim(owner, design.store.managed, retained=spec.storage.retain))
    if design.store.shared:
        objects.append(fetch_step(design).job())
    pace = Pace(spec.rollout.max_surge, spec.rollout.max_unavailable or 0)
    if nodes == 1:
        objects.append(deployment(owner, template, spec.replicas, pace))
    else:
        objects += [paused(deployment(owner, template, 0, pace)), *_groups(resource, template, defaults)]
    if controls.routed:
        objects += routers_inputs(owner, router_config(owner, controls, template, Settings.of(spec)))
        objects += running_routers(owner, controls, template, defaults)
    return [with_child_metadata(each, spec.child_metadata) for each in objects]


def _groups(resource: TextGenService, template: Manifest, defaults: Defaults) -> list[Manifest]:
    """Returns the groups' objects as they are once each group has had its turn to start."""
    owner, record, objects = resource.metadata, GroupRecord(template=template, started=True), list[Manifest]()
    for _ in range(resource.spec.replicas):
        name = group_name(owner, template, names.SERVER, set(map(name_of, objects)))
        objects += group_network(owner, name, has_own_policy=bool(defaults.network_policy))
        objects.append(stateful_set(owner, name, names.SERVER, record))
    return objects


def render_gateway(
    gateway: TextGenGateway, services: Sequence[TextGenService], defaults: Defaults = NO_DEFAULTS
) -> list[Manifest]:
    objects = gateway_children(gateway.metadata, gateway.spec, table_of(gateway, services).config, defaults)
    return [with_child_metadata(each, gateway.spec.child_metadata) for each in objects]


def table_of(gateway: TextGenGateway, services: Sequence[TextGenService]) -> Table:
    """Returns the gateway's table once these services serve, and its namespace has no others."""
    owner, members = gateway.metadata, []
    for each in services:
        namespace = each.metadata.namespace or owner.namespace or "default"
        if owner.namespace in (None, namespace):
            address = url(each.metadata.model_copy(update={"namespace": namespace}), each.spec.service)
            member = Member.read(each.model_dump(mode="json", exclude_none=True))
            members.append(replace(member, url=address, is_available=True))
    return gateway_table(owner, gateway.spec, members, [], is_exposed=gateway.spec.service.is_exposed)
