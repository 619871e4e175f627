"""Which rank of which group this pod is, and what that adds to its engine's command."""

import contextlib
import fcntl
import ipaddress
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from textgen_runtime.engines.launch import Command, Launcher, Rank
from textgen_runtime.protocol.group import ADDRESS_VARIABLE, LEADER_VARIABLE, POD_VARIABLE, GroupConfig

_GET_INTERFACE_ADDRESS = 0x8915  # SIOCGIFADDR


class NotInAGroup(Exception):
    """The pod lacks what its StatefulSet should have given it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Member:
    group: GroupConfig
    launcher: Launcher
    rank: int
    leader: str
    """The DNS name of rank 0."""
    address: str
    interface: str

    def additions(self, leader_address: str) -> Command:
        rank = Rank(index=self.rank, address=self.address, interface=self.interface, leader=leader_address)
        return self.launcher.for_rank(self.group.degrees, rank)


def member_of(group: GroupConfig, launcher: Launcher, env: Mapping[str, str]) -> Member:
    if unset := [name for name in (POD_VARIABLE, ADDRESS_VARIABLE, LEADER_VARIABLE) if not env.get(name)]:
        raise NotInAGroup(f"{unset[0]} is empty: a rank must be a pod of its group's StatefulSet")
    ordinal, address = env[POD_VARIABLE].rpartition("-")[2], env[ADDRESS_VARIABLE]
    if not ordinal.isdecimal() or int(ordinal) >= group.nodes:
        raise NotInAGroup(f"{env[POD_VARIABLE]} is not one of {group.nodes} ranks: accelerator.nodes sets their number")
    return Member(
        group=group,
        launcher=launcher,
        rank=int(ordinal),
        leader=env[LEADER_VARIABLE],
        address=address,
        interface=interface_with(address),
    )


def interface_with(address: str) -> str:
    """Returns the interface that has the pod's address. It is not eth0 on a host's network, nor with every plugin."""
    wanted = ipaddress.ip_address(address)
    known = _ipv6_interfaces() if wanted.version == 6 else _ipv4_interfaces()
    return known.get(wanted.packed, "eth0")


def _ipv6_interfaces() -> dict[bytes, str]:
    rows = (line.split() for line in Path("/proc/net/if_inet6").read_text().splitlines())
    return {bytes.fromhex(row[0]): row[-1] for row in rows}


def _ipv4_interfaces() -> dict[bytes, str]:
    found = {}
    with socket.socket() as asker:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # It has no such address.
                found[fcntl.ioctl(asker, _GET_INTERFACE_ADDRESS, name.encode().ljust(256, b"\0"))[20:24]] = name
    return found
