"""The children that follow from the spec alone, whatever the model turns out to be."""

from collections.abc import Mapping

from textgen_operator.children.config_map import config_map
from textgen_operator.children.disruption_budget import disruption_budget
from textgen_operator.children.network_policy import network_policy
from textgen_operator.children.service import service
from textgen_operator.objects import Manifest
from textgen_runtime.config.resolve import Resolved


def steady_children(resolved: Resolved, remembered: Mapping[str, str] | None = None) -> list[Manifest]:
    children = [config_map(resolved, remembered), service(resolved.service)]
    if peers := resolved.defaults.network_policy:
        children.append(network_policy(resolved.service, peers))
    if resolved.service.spec.replicas > 1:
        children.append(disruption_budget(resolved.service))
    return children
