"""The NetworkPolicy of a service's pods. The chart cannot make it: it does not know the services' namespaces."""

from textgen_crds.service import Metadata
from textgen_operator.children.common import child, without_empty
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_runtime.config.defaults import NetworkPeers
from textgen_runtime.protocol.pod import ADMIN_PORT, API_PORT


def network_policy(owner: Metadata, peers: NetworkPeers, *, routed: bool = False) -> Manifest:
    routers: list[Manifest] = (
        [{"podSelector": {"matchLabels": names.selector_labels(owner.label, names.ROUTER)}}] if routed else []
    )
    listed = ((API_PORT, peers.api_from), (ADMIN_PORT, peers.admin_from))
    rules = ((port, [*who, *routers] if who else []) for port, who in listed)  # An empty list already lets everyone in.
    spec = {
        "podSelector": {"matchLabels": {names.SERVICE_LABEL: owner.name}},
        "policyTypes": ["Ingress"],
        "ingress": [without_empty({"ports": [{"port": port, "protocol": "TCP"}], "from": who}) for port, who in rules],
    }
    return child(owner, Kind.NETWORK_POLICY) | {"spec": spec}
