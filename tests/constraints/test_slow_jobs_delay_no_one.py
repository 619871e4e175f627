"""The pool, with real processes."""

import asyncio
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import uvloop

from textgen_runtime.constraints import jobs
from textgen_runtime.constraints.pool import JobFailed, JobStarved, Lane, Pool, lanes

LANES = (Lane(seats=2, stay=0.05), Lane(seats=2, stay=None))
ENDLESS = partial(sum, range(10**15))


@pytest.fixture
async def pool():
    pool = Pool(jobs.__name__, LANES, LANES, linger=0.05)
    yield pool
    await pool.close()


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def workers_of(fork_server):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if stat.read_text().rpartition(")")[2].split()[1] == str(fork_server):
                found.append(int(stat.parent.name))
        except OSError:
            continue
    return found


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110 (another process's state has no event to wait on)
            await asyncio.sleep(0.01)


async def test_a_quick_job_overtakes_more_slow_jobs_than_there_are_seats(pool):
    fork_server = await pool.run(os.getppid, 30)
    slow = [asyncio.create_task(pool.run(ENDLESS, 100)) for _ in range(8)]
    await asyncio.sleep(0)

    assert await pool.run(partial(pow, 2, 5), 60) == 32
    assert not any(task.done() for task in slow)
    await until(lambda: len(workers_of(fork_server)) <= 4)
    for task in slow:
        task.cancel()
    await until(lambda: len(workers_of(fork_server)) <= 2)


async def test_slow_jobs_that_had_to_wait_still_finish(pool):
    job = partial(sum, range(10**7))
    assert await asyncio.gather(*(pool.run(job, 60) for _ in range(5))) == [10**7 * (10**7 - 1) // 2] * 5


async def test_only_a_job_that_had_its_share_of_the_processor_is_blamed(pool, monkeypatch):
    await pool.run(bool, 30)
    with pytest.raises(JobStarved, match="the server is busy"):
        await pool.run(signal.pause, 0.3)
    monkeypatch.setattr(lanes, "_PATIENCE", 100)  # enough, even under load, but it counts only in the last lane
    last_lane = Pool(jobs.__name__, LANES[-1:])
    try:
        await last_lane.run(bool, 30)
        with pytest.raises(JobFailed, match="took longer"):
            await last_lane.run(ENDLESS, 0.5)
    finally:
        await last_lane.close()


async def test_a_job_that_had_only_part_of_its_time_is_not_blamed(pool, monkeypatch):
    """As on a busy machine, where the clock runs out first."""
    await pool.run(bool, 30)
    monkeypatch.setattr(lanes, "_PATIENCE", 0.7)
    with pytest.raises(JobStarved):
        await pool.run(ENDLESS, 0.5)


async def test_an_urgent_job_waits_behind_no_patient_one_and_those_are_bounded(pool):
    await pool.run(bool, 30)
    pool.limit_patient_jobs(3)
    patient = [asyncio.create_task(pool.run(signal.pause, 100, urgent=False)) for _ in range(5)]
    await asyncio.sleep(0)
    with pytest.raises(JobStarved, match="too many others"):
        await pool.run(bool, 100, urgent=False)
    assert await pool.run(partial(pow, 2, 5), 30) == 32
    assert not any(task.done() for task in patient)
    for task in patient:
        task.cancel()


async def test_a_job_past_its_deadline_is_killed(pool):
    worker = await pool.run(os.getpid, 30)
    with pytest.raises(JobFailed, match=r"0\.1 s"):
        await pool.run(ENDLESS, 0.1)
    await until(lambda: not running(worker))


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (os.abort, "crashed"),
        (partial(bytearray, 600 << 20), "more than 512 MiB"),
        (partial(int, "a secret"), r"internal error \(ValueError in \w+, line \d+\)$"),
    ],
)
async def test_a_job_that_breaks_fails_alone(pool, job, reason):
    with pytest.raises(JobFailed, match=reason):
        await pool.run(job, 30)
    assert await pool.run(partial(pow, 2, 5), 30) == 32


async def test_large_jobs_and_results_arrive_whole(pool):
    assert await pool.run(("é" * 3_000_000).upper, 30) == "É" * 3_000_000


async def test_a_killed_fork_server_and_worker_are_replaced(pool):
    fork_server, worker = await pool.run(os.getppid, 30), await pool.run(os.getpid, 30)
    os.kill(fork_server, signal.SIGKILL)
    os.kill(worker, signal.SIGKILL)
    await until(lambda: not running(fork_server))
    assert await pool.run(os.getppid, 30) != fork_server


async def test_two_workers_are_left_after_a_burst(pool):
    (fork_server,) = set(await asyncio.gather(*(pool.run(os.getppid, 30) for _ in range(50))))
    await until(lambda: len(workers_of(fork_server)) <= 2)


def test_a_busy_worker_dies_with_a_killed_server():
    script = f"""
import asyncio, os, signal, uvloop
from textgen_runtime.constraints.pool import Pool
async def main():
    pool = Pool({jobs.__name__!r})
    print(await pool.run(os.getppid, 30), await pool.run(os.getpid, 30), flush=True)
    job = asyncio.create_task(pool.run(signal.pause, 100))
    await asyncio.sleep(0)
    os.kill(os.getpid(), signal.SIGKILL)
uvloop.run(main())
"""
    pids = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True).stdout.split()
    assert len(pids) == 2
    uvloop.run(until(lambda: not any(map(running, pids))))
