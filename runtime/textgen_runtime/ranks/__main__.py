"""The entry point of the `runtime` container in a group's pods. Private: the operator is its only caller."""

import argparse
import asyncio
import contextlib
import os
import sys
from pathlib import Path

import uvloop

from textgen_runtime.engines import launcher_for
from textgen_runtime.http.server import Server
from textgen_runtime.protocol.group import GATE_PORT, GROUP_PORT, GroupConfig
from textgen_runtime.ranks.adapters import FollowersAdapters
from textgen_runtime.ranks.follower import Follower
from textgen_runtime.ranks.gate import Gate
from textgen_runtime.ranks.leader import Leader
from textgen_runtime.ranks.link import LONGEST_MESSAGE
from textgen_runtime.ranks.member import Member, NotInAGroup, member_of
from textgen_runtime.server import log, program
from textgen_runtime.server.concurrency import first
from textgen_runtime.server.front import Front
from textgen_runtime.server.tracing import TracingError


async def main() -> None:
    parser = program.parser()
    parser.add_argument("--group", type=Path, required=True)
    parser.add_argument("--group-port", type=int, default=GROUP_PORT)
    parser.add_argument("--gate-port", type=int, default=GATE_PORT)
    arguments = parser.parse_args()

    log.include_libraries()
    stop = program.stop_signal()
    group = GroupConfig.model_validate_json(arguments.group.read_bytes())
    member = member_of(group, launcher_for(program.config_of(arguments).engine), os.environ)
    gate = Gate()
    with contextlib.closing(await gate.listen(arguments.gate_port)):
        await (_follow if member.rank else _lead)(arguments, member, gate, stop)


async def _lead(arguments: argparse.Namespace, member: Member, gate: Gate, stop: asyncio.Event) -> None:
    """A front drains only once. So after a drain for a follower's sake, a new one waits for that pod's successor."""
    loss = None
    while not stop.is_set():
        front = program.front_of(arguments)
        leader = Leader(member, gate, front.lifecycle, loss)
        front.group_status = leader.status
        async with program.serving(front, arguments):
            address = (arguments.host, arguments.group_port)
            with contextlib.closing(await asyncio.start_server(leader.attend, *address, limit=LONGEST_MESSAGE)):
                await first(leader.run(), _drain_when_asked(front, leader, stop, arguments.linger))
        loss = leader.loss


async def _drain_when_asked(front: Front, leader: Leader, stop: asyncio.Event, linger: float) -> None:
    await first(stop.wait(), leader.asked_to_drain.wait())
    await front.drain(linger if stop.is_set() else 2 * linger)  # A pod that stays must first fail three probes.


async def _follow(arguments: argparse.Namespace, member: Member, gate: Gate, stop: asyncio.Event) -> None:
    adapters = FollowersAdapters(program.config_of(arguments).adapters_dir)
    follower = Follower(member, gate, arguments.group_port, adapters)

    async def leave_when_stopped() -> None:
        await stop.wait()
        await follower.leave()

    admin = Server(follower)
    log.event("listening", admin_port=await admin.listen(arguments.host, arguments.admin_port))
    with contextlib.closing(admin):
        await first(follower.run(), leave_when_stopped())
    log.flush()


if __name__ == "__main__":
    try:
        uvloop.run(main())
    except (NotInAGroup, TracingError) as error:
        sys.exit(str(error))
