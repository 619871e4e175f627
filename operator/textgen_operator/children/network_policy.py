"""The NetworkPolicy of a service's pods. The chart cannot make it: it does not know the services' namespaces."""

from textgen_crds.service import TextGenService
from textgen_operator import names
from textgen_operator.children.common import child, without_empty
from textgen_operator.objects import Kind, Manifest
from textgen_runtime.config.defaults import NetworkPeers
from textgen_runtime.protocol.pod import ADMIN_PORT, API_PORT


def network_policy(service: TextGenService, peers: NetworkPeers) -> Manifest:
    rules = ((API_PORT, peers.api_from), (ADMIN_PORT, peers.admin_from))
    spec = {
        "podSelector": {"matchLabels": {names.SERVICE_LABEL: service.metadata.name}},
        "policyTypes": ["Ingress"],
        "ingress": [without_empty({"ports": [{"port": port, "protocol": "TCP"}], "from": who}) for port, who in rules],
    }
    return child(service, Kind.NETWORK_POLICY) | {"spec": spec}
