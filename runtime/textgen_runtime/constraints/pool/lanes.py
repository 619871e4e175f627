"""Keeps quick jobs from queueing behind slow ones, without knowing beforehand which is which.

Every job starts in the first lane. One that outstays a lane moves to the next and frees its seat. If that lane is
full, the job is killed and waits there to start again: jobs are pure, so only time is lost, and only by jobs that have
shown themselves slow. The seats bound the number of processes.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast

from textgen_runtime.constraints.pool.wire import Outcome, Reply, frame
from textgen_runtime.constraints.pool.worker import ForkServer, JobFailed, JobStarved, Worker
from textgen_runtime.constraints.types import ConstraintError

T = TypeVar("T")

_FAIR_SHARE = 0.2  # of its deadline in processor time, after which a job is itself to blame
_TICK = 0.01  # of the processor time that the kernel reports


@dataclass(frozen=True, slots=True)
class Lane:
    seats: int
    stay: float | None  # processor seconds; None in the last lane, where only the job's deadline counts


LANES = (Lane(seats=4, stay=0.05), Lane(seats=3, stay=1), Lane(seats=2, stay=None))


class Pool:
    def __init__(self, module: str, lanes: Sequence[Lane] = LANES, linger: float = 5) -> None:
        """`module` is the fork server's; all idle workers but one end within `linger` seconds."""
        self._forks = ForkServer(module)
        self._lanes = [(asyncio.Semaphore(lane.seats), lane.stay) for lane in lanes]
        self._linger = linger
        self._idle: list[Worker] = []
        self._trimming: asyncio.TimerHandle | None = None
        self._closed = False

    async def run(self, job: Callable[[], T], seconds: float) -> T:
        """The result of a picklable job. Raises its ConstraintError, or JobFailed. Cancelling kills it."""
        spent: list[float] = []
        try:
            async with asyncio.timeout(seconds):
                message = frame((job, seconds))
                # A worker may have died of something else, while idle or just now, so a job gets a second one.
                reply = await self._climb(message, spent) or await self._climb(message, spent)
        except TimeoutError:
            if sum(spent) <= seconds * _FAIR_SHARE:
                raise JobStarved(f"had too little processor time in {seconds:g} s, as the server is busy") from None
            raise JobFailed(f"took longer than {seconds:g} s") from None
        if reply is None:
            raise JobFailed("crashed, most likely for lack of memory or stack")
        if reply.outcome is Outcome.REFUSED:
            raise ConstraintError(reply.value)
        if reply.outcome is Outcome.BROKE:
            raise JobFailed(reply.value)
        return cast(T, reply.value)

    async def close(self) -> None:
        self._closed = True
        self._trim(keep=0)
        await self._forks.close()

    async def _climb(self, job: bytes, spent: list[float]) -> Reply | None:
        """None if the worker died. If the job is stopped, the processor time that it had is added to `spent`."""
        worker = None
        try:
            for seats, stay in self._lanes:
                if worker and seats.locked():
                    worker.kill()
                    worker = None
                async with seats:
                    if worker is None:
                        worker = await self._hire()
                        running = worker.submit(job)
                    await asyncio.wait([running], timeout=stay)
                    while stay and not running.done() and (left := stay - worker.spent()) > 0:
                        await asyncio.wait([running], timeout=left + _TICK)
                if running.done():
                    break
            reply = running.result()
            if worker and reply and not reply.bloated and not self._closed:
                self._rest(worker)
                worker = None
            return reply
        finally:
            if worker:
                spent.append(worker.spent())
                worker.kill()

    async def _hire(self) -> Worker:
        if self._closed:
            raise JobFailed("was stopped, because the server is shutting down")
        while self._idle:
            worker = self._idle.pop()  # the one used last has the most parsed constraints
            if worker.alive:
                return worker
        try:
            return await self._forks.fork()
        except OSError as error:
            raise JobFailed(f"could not start ({error.strerror})") from error

    def _rest(self, worker: Worker) -> None:
        self._idle.append(worker)
        if len(self._idle) > 1 and self._trimming is None:
            self._trimming = asyncio.get_running_loop().call_later(self._linger, self._trim, 1)

    def _trim(self, keep: int) -> None:
        if self._trimming:
            self._trimming.cancel()
            self._trimming = None
        while len(self._idle) > keep:
            self._idle.pop(0).kill()
