"""The NetworkPolicy of a service's pods. The chart cannot make it: it does not know the services' namespaces."""

from textgen_crds.service import Metadata
from textgen_operator.children.common import child, without_empty
from textgen_operator.kube import names
from textgen_operator.kube.objects import Kind, Manifest
from textgen_runtime.config.defaults import NetworkPeers
from textgen_runtime.protocol.pod import ADMIN_PORT, API_PORT


def network_policy(owner: Metadata, peers: NetworkPeers) -> Manifest:
    rules = ((API_PORT, peers.api_from), (ADMIN_PORT, peers.admin_from))
    spec = {
        "podSelector": {"matchLabels": {names.SERVICE_LABEL: owner.name}},
        "policyTypes": ["Ingress"],
        "ingress": [without_empty({"ports": [{"port": port, "protocol": "TCP"}], "from": who}) for port, who in rules],
    }
    return child(owner, Kind.NETWORK_POLICY) | {"spec": spec}
