"""The nodes' addresses, in each of the IP families that the cluster can be started with."""

import os
from typing import NamedTuple

from testbed.errors import SetupError

VARIABLE = "TEXTGEN_TESTBED_NETWORK"


class Family(NamedTuple):
    name: str
    node: str
    prefix: int
    pods: str
    services: str
    everywhere: str
    second_node: str
    second_gateway: str
    """The first node's end of the link to the second."""
    second_pods: str


IPV4 = Family(
    *("IPv4", "10.200.0.1", 24, "10.244.0.0/24", "10.96.0.0/16", "0.0.0.0/0"),
    *("10.200.1.2", "10.200.1.1", "10.244.1.0/24"),
)
IPV6 = Family(
    *("IPv6", "fd00:200::1", 64, "fd00:244::/64", "fd00:96::/112", "::/0"),
    *("fd00:201::2", "fd00:201::1", "fd00:245::/64"),
)
# The first is the primary one. Dual-stack has IPv6 first, since IPv4 first shows less.
_NETWORKS = {"ipv4": (IPV4,), "ipv6": (IPV6,), "dual": (IPV6, IPV4)}


def chosen() -> str:
    if (name := os.environ.get(VARIABLE) or "ipv4") not in _NETWORKS:
        raise SetupError(f"{VARIABLE} is {name!r}: choose from {', '.join(_NETWORKS)}")
    return name


def families() -> tuple[Family, ...]:
    return _NETWORKS[chosen()]


def authority(address: str, port: int) -> str:
    """Returns an address and a port as a URL spells them."""
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
