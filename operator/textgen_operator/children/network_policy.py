"""The NetworkPolicy of a service or a gateway. The chart cannot make it: it does not know their namespaces."""

from collections.abc import Sequence

from textgen_crds.service import Metadata
from textgen_operator.children.common import child, without_empty
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_runtime.config.defaults import NetworkPeers
from textgen_runtime.protocol.pod import ADMIN_PORT, API_PORT

_GATEWAYS = {"podSelector": {"matchLabels": {names.COMPONENT_LABEL: names.GATEWAY}}}


def network_policy(owner: Metadata, peers: NetworkPeers, *, routed: bool = False) -> Manifest:
    routers: list[Manifest] = (
        [{"podSelector": {"matchLabels": names.selector_labels(owner.label, names.ROUTER)}}] if routed else []
    )
    # A gateway admits only those whom a service does, and so opens it to no one new.
    return child(owner, Kind.NETWORK_POLICY) | {"spec": _spec(owner, peers, [*routers, _GATEWAYS], routers)}


def gateway_network_policy(owner: Metadata, peers: NetworkPeers) -> Manifest:
    name = names.gateway_child(owner.name, Kind.NETWORK_POLICY).name
    return child(owner, Kind.NETWORK_POLICY, name=name, component=names.GATEWAY) | {"spec": _spec(owner, peers)}


def _spec(
    owner: Metadata, peers: NetworkPeers, to_api: Sequence[Manifest] = (), to_admin: Sequence[Manifest] = ()
) -> Manifest:
    listed = ((API_PORT, peers.api_from, to_api), (ADMIN_PORT, peers.admin_from, to_admin))
    rules = ((port, [*who, *ours] if who else []) for port, who, ours in listed)  # An empty list lets everyone in.
    return {
        "podSelector": {"matchLabels": {names.SERVICE_LABEL: owner.label}},
        "policyTypes": ["Ingress"],
        "ingress": [without_empty({"ports": [{"port": port, "protocol": "TCP"}], "from": who}) for port, who in rules],
    }
