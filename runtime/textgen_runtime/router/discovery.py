"""Finds a side's pods in DNS."""

import asyncio
import socket

from textgen_runtime.protocol.router import PodSet
from textgen_runtime.router.pod import Endpoint

_LOOKUP_SECONDS = 5


async def endpoints(pods: PodSet) -> set[Endpoint]:
    """Empty if there is no pod, and also if DNS fails."""
    found = await asyncio.gather(*map(addresses, pods.hosts))
    return {Endpoint(address, pods.port, pods.admin_port) for each in found for address in each}


async def addresses(host: str) -> list[str]:
    """Of one family, since a pod that has an address in each would otherwise count as two."""
    try:
        async with asyncio.timeout(_LOOKUP_SECONDS):
            answers = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    family = min(answer[0] for answer in answers)
    return [str(answer[4][0]) for answer in answers if answer[0] == family]
