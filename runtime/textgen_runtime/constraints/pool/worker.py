"""The server's handles on the fork server and on its workers."""

import asyncio
import itertools
import os
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

from textgen_runtime.constraints.pool.wire import HEADER, ORDER, Reply

_TICK = 1 / os.sysconf("SC_CLK_TCK")  # of the processor time that the kernel reports
# What a second on the clock counts for at least, so that a job which is blocked, or has no /proc, is slow in the end.
_WORTH_OF_WAITING = 1 / 20


class JobFailed(Exception):
    """A job gave no verdict. The message continues a sentence whose subject is the job: "took longer than 10 s"."""


class JobStarved(JobFailed):
    """The deadline passed while the job was mostly waiting, which says little about the job."""


class Worker(asyncio.Protocol):
    """One child process, with at most one job."""

    def __init__(self, kill: Callable[[], None]) -> None:
        self.alive = True
        self._kill = kill
        self._transport: asyncio.Transport | None = None
        self._received = bytearray()
        self._pid: int | None = None
        self._cpu_before = 0.0
        self._submitted = 0.0
        self._ended = True
        self._waiter: asyncio.Future[None] | None = None
        self.reply: Reply | None = None
        """To the last job, once it has ended. None if the process died first."""

    def submit(self, job: bytes) -> None:
        self.reply, self._submitted = None, time.monotonic()
        if self.alive and self._transport:
            self._ended = False
            self._transport.write(job)

    async def ends_within(self, seconds: float) -> bool:
        """Waits for the job, until it has had so many seconds of processor time."""
        loop, left = asyncio.get_running_loop(), seconds
        while left > 0 and not self._ended:
            self._waiter = loop.create_future()
            timer = loop.call_later(left + _TICK, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
            if not self._ended:
                left = seconds - self._spent()
        return self._ended

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _end(self) -> None:
        self._ended = True
        self._wake()

    def _spent(self) -> float:
        """Processor seconds on this job. By the clock, every job is slow on a busy machine."""
        waited = (time.monotonic() - self._submitted) * _WORTH_OF_WAITING
        try:
            user, system = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        except OSError:
            return waited
        return max(waited, (int(user) + int(system)) * _TICK - self._cpu_before)

    def kill(self) -> None:
        if self.alive:
            self.alive = False
            self._kill()
            if self._transport:
                self._transport.abort()
        self._end()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        while len(received) >= HEADER.size and len(received) >= (end := HEADER.size + HEADER.unpack_from(received)[0]):
            message = pickle.loads(received[HEADER.size : end])
            del received[:end]
            if isinstance(message, int):
                self._pid = message
            else:
                self.reply = Reply(*message)
                self._cpu_before = self.reply.cpu_seconds
                self._end()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.kill()  # so that it is reaped


class ForkServer:
    """Runs `python -m module`, which calls `child.serve`; again, if it has died."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._numbers = itertools.count()
        self._launch()

    async def fork(self) -> Worker:
        if self._process.poll() is not None:
            self._orders.close()
            self._launch()
        order = ORDER.pack(next(self._numbers))
        worker = Worker(kill=lambda: self._send(order))
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # an order that is lost looks like a worker that died
            socket.send_fds(self._orders, [order], [theirs.fileno()])
        try:
            await asyncio.get_running_loop().create_unix_connection(lambda: worker, sock=ours)
        except BaseException:
            worker.kill()
            raise
        return worker

    async def close(self) -> None:
        self._orders.close()
        await asyncio.to_thread(self._process.wait)

    def _launch(self) -> None:
        self._orders, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", self._module],
                stdin=theirs.fileno(),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RAYON_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C starts a drain, and draining requests still need their checks
            )
        self._orders.setblocking(False)

    def _send(self, order: bytes) -> None:
        with suppress(OSError):
            self._orders.send(order)
