"""The entry point of a pod's `runtime` container. Private: the operator is its only caller."""

import argparse
import asyncio
import gc
import signal
import sys
from functools import partial
from pathlib import Path

import uvloop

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
from textgen_runtime.server.tracing import TracingError


async def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--live-config", type=Path, required=True)
    parser.add_argument("--api-keys", type=Path)
    parser.add_argument("--host")
    parser.add_argument("--port", type=int, default=API_PORT)
    parser.add_argument("--admin-port", type=int, default=ADMIN_PORT)
    parser.add_argument("--linger", type=float, default=LINGER_SECONDS)
    arguments = parser.parse_args()

    log.include_libraries()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    last_good = arguments.live_config.with_name(last_good_name(arguments.live_config.name))
    front = Front(
        ServerConfig.model_validate_json(arguments.config.read_bytes()),
        partial(arguments.live_config.read_text, encoding="utf-8"),
        arguments.api_keys and partial(read_keys, arguments.api_keys),
        partial(last_good.read_text, encoding="utf-8"),
        partial(arguments.live_config.with_name(IDENTITY_FILE).read_text, encoding="utf-8"),
    )
    async with front.running(Address(arguments.host, arguments.port, arguments.admin_port)) as bound:
        gc.freeze()  # so that a collection need not look at every module again
        log.event("listening", port=bound.port, admin_port=bound.admin_port)
        await stop.wait()
        await front.drain(arguments.linger)


if __name__ == "__main__":
    try:
        uvloop.run(main())
    except TracingError as error:
        sys.exit(str(error))
