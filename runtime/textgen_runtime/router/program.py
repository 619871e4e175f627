"""What a service's router and a gateway share as programs: arguments, the two ports, and the order of stopping."""

import argparse
import asyncio
import contextlib
import gc
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import uvloop

from textgen_runtime.http.errors import ApiError
from textgen_runtime.http.server import Server
from textgen_runtime.protocol.pod import ADMIN_PORT, API_PORT, LINGER_SECONDS
from textgen_runtime.router.admin import Admin
from textgen_runtime.router.config_file import ConfigFile, ConfigT
from textgen_runtime.router.routing import Routing
from textgen_runtime.server import log, process
from textgen_runtime.server.front import Address
from textgen_runtime.server.live import explained

_LAST_WORDS_SECONDS = 1
_REUSE_SECONDS = 20  # of a client's connection, so that it follows a change of what the Service selects
# Each client of the API needs another descriptor for its pod.
_API_DESCRIPTORS, _ADMIN_DESCRIPTORS = 0.45, 0.03


class Program:
    def __init__(self, routing: Routing) -> None:
        self._routing = routing
        self._api = Server(routing, descriptor_share=_API_DESCRIPTORS, reuse_seconds=_REUSE_SECONDS)
        self._admin_app = Admin(routing)
        self._admin = Server(self._admin_app, descriptor_share=_ADMIN_DESCRIPTORS)
        routing.metrics.gauge(
            "memory_held_bytes", "Memory that is counted against requests under way", lambda: self._api.budget.held
        )

    @contextlib.asynccontextmanager
    async def running(self, address: Address) -> AsyncIterator[Address]:
        """Yields the address with the ports that were bound. Leaving cuts every request short: `drain` first."""
        process.allow_many_connections()
        process.collect_less_often()
        process.return_large_blocks()
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(asyncio.to_thread, log.flush)
            ports = []
            for server, port in ((self._api, address.port), (self._admin, address.admin_port)):
                ports.append(await server.listen(address.host, port))
                stack.callback(server.close)
            # In a task group, so that a fault there ends the process rather than leaving it half alive.
            group = await stack.enter_async_context(asyncio.TaskGroup())
            stack.callback(group.create_task(self._routing.run()).cancel)
            yield Address(address.host, *ports)

    async def drain(self, linger_seconds: float) -> None:
        """Serves on while the cluster routes traffic away, then lets the requests under way finish, held ones too."""
        log.event("draining")
        self._admin_app.draining = True
        self._api.wind_down()
        await asyncio.sleep(linger_seconds)
        if not await self._api.drain_within(self._routing.drain_seconds):
            self._routing.abort(ApiError("not_ready", "this router was stopped before the reply was finished"))
            await self._api.drain_within(_LAST_WORDS_SECONDS)


def parser() -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser()
    arguments.add_argument("--config", type=Path, required=True)
    arguments.add_argument("--host")
    arguments.add_argument("--port", type=int, default=API_PORT)
    arguments.add_argument("--admin-port", type=int, default=ADMIN_PORT)
    arguments.add_argument("--linger", type=float, default=LINGER_SECONDS)
    return arguments


def config_file(arguments: argparse.Namespace, kind: type[ConfigT]) -> ConfigFile[ConfigT]:
    try:
        return ConfigFile(arguments.config, kind)
    except (OSError, ValueError) as problem:
        sys.exit(f"{arguments.config} cannot be used: {explained(problem)}")


def main(routing: Routing, arguments: argparse.Namespace) -> None:
    """Serves until SIGTERM or SIGINT, and drains."""
    log.include_libraries()
    uvloop.run(_serve(Program(routing), arguments))


async def _serve(program: Program, arguments: argparse.Namespace) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with program.running(Address(arguments.host, arguments.port, arguments.admin_port)) as bound:
        gc.freeze()  # so that a collection need not look at every module again
        log.event("listening", port=bound.port, admin_port=bound.admin_port)
        await stop.wait()
        await program.drain(arguments.linger)
