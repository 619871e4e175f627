"""From the command line of a pod's `runtime` container to a front that serves."""

import argparse
import asyncio
import contextlib
import gc
import signal
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from textgen_runtime.protocol.pod import (
    ADMIN_PORT,
    API_PORT,
    IDENTITY_FILE,
    LINGER_SECONDS,
    ServerConfig,
    last_good_name,
)
from textgen_runtime.server import log
from textgen_runtime.server.front import Address, Front
from textgen_runtime.server.keys import read_keys


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser()
    flags.add_argument("--config", type=Path, required=True)
    flags.add_argument("--live-config", type=Path, required=True)
    flags.add_argument("--api-keys", type=Path)
    flags.add_argument("--host")
    flags.add_argument("--port", type=int, default=API_PORT)
    flags.add_argument("--admin-port", type=int, default=ADMIN_PORT)
    flags.add_argument("--linger", type=float, default=LINGER_SECONDS)
    return flags


def stop_signal() -> asyncio.Event:
    """Returns an event that SIGTERM and SIGINT set."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def config_of(arguments: argparse.Namespace) -> ServerConfig:
    return ServerConfig.model_validate_json(arguments.config.read_bytes())


def front_of(arguments: argparse.Namespace) -> Front:
    last_good = arguments.live_config.with_name(last_good_name(arguments.live_config.name))
    return Front(
        config_of(arguments),
        partial(arguments.live_config.read_text, encoding="utf-8"),
        arguments.api_keys and partial(read_keys, arguments.api_keys),
        partial(last_good.read_text, encoding="utf-8"),
        partial(arguments.live_config.with_name(IDENTITY_FILE).read_text, encoding="utf-8"),
    )


@contextlib.asynccontextmanager
async def serving(front: Front, arguments: argparse.Namespace) -> AsyncIterator[None]:
    async with front.running(Address(arguments.host, arguments.port, arguments.admin_port)) as bound:
        gc.freeze()  # so that a collection need not look at every module again
        log.event("listening", port=bound.port, admin_port=bound.admin_port)
        yield
