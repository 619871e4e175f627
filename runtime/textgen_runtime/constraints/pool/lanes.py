"""Keeps quick jobs from queueing behind slow ones, without knowing beforehand which is which.

Every job starts in the first lane. One that outstays a lane moves to the next and frees its seat. If that lane is
full, the job is killed and waits there to start again: jobs are pure, so only time is lost, and only by jobs that have
shown themselves slow. The seats bound the number of processes, and are shared fairly between callers.

Urgent jobs have lanes of their own, so they never wait behind the others.
"""

import asyncio
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, cast

from textgen_runtime.constraints.pool.wire import Reply, frame
from textgen_runtime.constraints.pool.worker import ForkServer, JobFailed, JobStarved, Worker
from textgen_runtime.constraints.types import ConstraintError
from textgen_runtime.fairness import FairQueue, QueueFull

T = TypeVar("T")

_PATIENCE = 3  # times its limit, by the clock, for a job that is running in the last lane
_KEPT_IDLE = 2


@dataclass(frozen=True, slots=True)
class Lane:
    seats: int
    stay: float | None  # processor seconds; None in the last lane, where only the job's own limit counts


LANES = (Lane(seats=4, stay=0.05), Lane(seats=3, stay=1), Lane(seats=2, stay=None))
PATIENT_LANES = (Lane(seats=2, stay=0.5), Lane(seats=1, stay=2), Lane(seats=1, stay=None))


class Pool:
    def __init__(
        self,
        module: str,
        lanes: Sequence[Lane] = LANES,
        patient_lanes: Sequence[Lane] = PATIENT_LANES,
        linger: float = 5,
    ) -> None:
        """`module` is the fork server's; all idle workers but two end within `linger` seconds."""
        self._forks = ForkServer(module)
        self._urgent = [(FairQueue(lane.seats), lane) for lane in lanes]
        self._patient = [(FairQueue(lane.seats), lane) for lane in patient_lanes]
        self._linger = linger
        self._idle: list[Worker] = []
        self._trimming: asyncio.TimerHandle | None = None
        self._closed = False

    def limit_patient_jobs(self, most_waiting: int) -> None:
        for queue, lane in self._patient:
            queue.resize(lane.seats, most_waiting)

    async def run(self, job: Callable[[], T], seconds: float, owner: Hashable = "", *, urgent: bool = True) -> T:
        """The result of a picklable job. Raises its ConstraintError, or JobFailed. Cancelling kills it.

        Only a job that has used its `seconds` of processor time is to blame. One that runs out of them by the clock is
        starved.
        """
        try:
            async with asyncio.timeout(seconds) as deadline:
                climb = partial(self._climb, job, seconds, owner, deadline, urgent=urgent)
                # A worker may have died of something else, while idle or just now, so a job gets a second one.
                reply = await climb() or await climb()
        except TimeoutError:
            raise JobStarved(f"had too little processor time in {seconds:g} s, as the server is busy") from None
        except QueueFull:
            raise JobStarved("has too many others before it") from None
        if reply is None:
            raise JobFailed("crashed, most likely for lack of memory or stack")
        if reply.outcome == "refused":
            raise ConstraintError(reply.value)
        if reply.outcome == "broke":
            raise JobFailed(reply.value)
        return cast(T, reply.value)

    async def close(self) -> None:
        self._closed = True
        self._trim(keep=0)
        await self._forks.close()

    async def _climb(
        self,
        job: Callable[[], object],
        seconds: float,
        owner: Hashable,
        deadline: asyncio.Timeout,
        *,
        urgent: bool,
    ) -> Reply | None:
        """None if the worker died."""
        worker = None
        try:
            for queue, lane in self._urgent if urgent else self._patient:
                if worker and not queue.has_place(owner):
                    worker.kill()
                    worker = None
                await queue.take(owner)
                try:
                    if lane.stay is None and not deadline.expired():
                        deadline.reschedule(asyncio.get_running_loop().time() + _PATIENCE * seconds)
                    if worker is None:
                        worker = await self._hire(leaving=0 if urgent else 1)
                        worker.submit(frame((job, (_PATIENCE + 1) * seconds)))
                    if await worker.ends_within(min(lane.stay or math.inf, seconds)):
                        break
                finally:
                    queue.release(owner)
            else:
                raise JobFailed(f"took longer than {seconds:g} s")
            reply = worker.reply
            if reply and not reply.bloated and not self._closed:
                self._rest(worker)
                worker = None
            return reply
        finally:
            if worker:
                worker.kill()

    async def _hire(self, leaving: int) -> Worker:
        """A new worker is slow at first, so a patient job leaves an idle one for the urgent."""
        if self._closed:
            raise JobFailed("was stopped, because the server is shutting down")
        while len(self._idle) > leaving:
            worker = self._idle.pop()  # the one used last has the most parsed constraints
            if worker.alive:
                return worker
        try:
            return await self._forks.fork()
        except OSError as error:
            raise JobFailed(f"could not start ({error.strerror})") from error

    def _rest(self, worker: Worker) -> None:
        self._idle.append(worker)
        if len(self._idle) > _KEPT_IDLE and self._trimming is None:
            self._trimming = asyncio.get_running_loop().call_later(self._linger, self._trim, _KEPT_IDLE)

    def _trim(self, keep: int) -> None:
        if self._trimming:
            self._trimming.cancel()
            self._trimming = None
        while len(self._idle) > keep:
            self._idle.pop(0).kill()
