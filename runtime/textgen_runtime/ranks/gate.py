"""The runtime's side of the gate at which its pod's engine waits. gate_program.py is the other side."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator

from textgen_runtime.engines.launch import LOOPBACK, Command


class GatedEngine:
    """One life of the engine's container."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def start(self, additions: Command) -> None:
        self._writer.write(json.dumps({"arguments": additions.argv, "env": dict(additions.env)}).encode() + b"\n")

    async def ended(self) -> str:
        """Waits for the engine to end, and returns how it did."""
        with contextlib.suppress(OSError, ValueError):
            return f"its engine ended with code {int(await self._reader.readline())}"
        return "its engine was killed"

    def stop(self) -> None:
        self._writer.close()


class Gate:
    def __init__(self) -> None:
        self._arrivals: asyncio.Queue[GatedEngine] = asyncio.Queue()

    async def listen(self, port: int) -> asyncio.Server:
        def arrive(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._arrivals.put_nowait(GatedEngine(reader, writer))

        return await asyncio.start_server(arrive, LOOPBACK, port)

    @contextlib.asynccontextmanager
    async def engine(self) -> AsyncIterator[GatedEngine]:
        """Waits for an engine to come to the gate. Leaving stops it, if it was started."""
        engine = await self._arrivals.get()
        try:
            yield engine
        finally:
            engine.stop()
