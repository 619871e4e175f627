"""Finds a side's pods in DNS."""

import asyncio
import re
import socket
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from textgen_runtime.protocol.router import PodSet

STALE_SECONDS = 35
"""Longer than a cluster's DNS keeps an answer, which is 30 seconds in CoreDNS."""
_LOOKUP_SECONDS = 5
_RESOLVER_CONFIG = Path("/etc/resolv.conf")


class Endpoint(NamedTuple):
    address: str
    port: int
    admin_port: int


class Listing:
    """The pods that DNS gives for one side.

    Each of a cluster's DNS servers has a cache, so an older answer may follow a newer one. A pod that still answers is
    therefore dropped only once it has been missing for longer than that, and not at all while DNS gives nothing.
    """

    def __init__(self, answers: Callable[[Endpoint], bool]) -> None:
        self._answers = answers
        self._hosts: list[str] = []
        self.endpoints: dict[Endpoint, float] = {}
        """With when each was last listed."""

    async def refresh(self, side: PodSet | None) -> None:
        hosts, listed = side.hosts if side else [], await _endpoints(side) if side else []
        now, earlier = time.monotonic(), self.endpoints if hosts == self._hosts else {}
        kept = {
            each: at for each, at in earlier.items() if self._answers(each) and (not listed or now - at < STALE_SECONDS)
        }
        self._hosts, self.endpoints = hosts, kept | dict.fromkeys(listed, now)


async def _endpoints(side: PodSet) -> list[Endpoint]:
    found = await asyncio.gather(*map(addresses, side.hosts))
    return [Endpoint(address, side.port, side.admin_port) for each in found for address in each]


async def addresses(host: str) -> list[str]:
    """Empty if DNS fails. Of one family, since a pod that has an address in each would otherwise count as two."""
    try:
        async with asyncio.timeout(_LOOKUP_SECONDS):
            answers = await asyncio.get_running_loop().getaddrinfo(_in_full(host), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    family = min(answer[0] for answer in answers)
    return [str(answer[4][0]) for answer in answers if answer[0] == family]


def _in_full(host: str) -> str:
    """A Service without pods has no record, and the resolver would then ask servers outside the cluster, and wait."""
    return f"{host}.{domain}." if host.endswith(".svc") and (domain := _cluster_domain(_RESOLVER_CONFIG)) else host


@cache
def _cluster_domain(config: Path) -> str | None:
    """The kubelet begins a pod's search list with NAMESPACE.svc.DOMAIN, svc.DOMAIN and DOMAIN."""
    try:
        found = re.search(r"^search\s+[^.\s]+\.svc\.(\S+?)\.?\s", config.read_text(), re.MULTILINE)
    except OSError:
        return None
    return found[1] if found else None
