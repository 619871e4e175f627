"""Tells the names and addresses that never leave this machine."""

import ipaddress


def is_loopback(host: str | None) -> bool:
    """A dual-stack socket gives 127.0.0.1 as ::ffff:127.0.0.1, which counts too. No name is looked up."""
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    mapped = address.ipv4_mapped if address.version == 6 else None
    return (mapped or address).is_loopback
