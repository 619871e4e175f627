"""The fork server and the workers that it forks.

The fork server imports the parsers once. A worker then costs milliseconds and shares its memory, which is what makes
it cheap to kill one or to add one. Only the fork server signals workers, and only before it reaps them, so a reused
process id is never hit. Its socket closes when the server dies, however that happens, and it takes the workers along.
"""

import gc
import os
import pickle
import resource
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from textgen_runtime.constraints.pool.wire import HEADER, ORDER, Outcome, frame
from textgen_runtime.constraints.types import ConstraintError

MEMORY_LIMIT = 512 << 20
_BLOATED_BYTES = 96 << 20  # a worker that has grown past this is not kept
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def serve(preload: Callable[[], object]) -> None:
    """Fork and kill workers as told on standard input, until it closes."""
    preload()
    gc.freeze()  # a collection would touch, and so copy, every shared page
    orders = socket.socket(fileno=0)
    workers: dict[int, int] = {}
    try:
        while True:
            order, attached, _, _ = socket.recv_fds(orders, ORDER.size, 1)
            if not order:
                return
            (number,) = ORDER.unpack(order)
            if attached:
                with socket.socket(fileno=attached[0]) as line, suppress(OSError):  # no fork: the line just closes
                    workers[number] = os.fork() or _work(line)
            elif number in workers:
                _kill(workers.pop(number))
    finally:
        for pid in workers.values():
            _kill(pid)


def _kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def _work(line: socket.socket) -> NoReturn:
    try:
        _confine()
        line.setblocking(True)
        line.sendall(frame(os.getpid()))
        jobs = line.makefile("rb")
        while header := jobs.read(HEADER.size):
            job, seconds = pickle.loads(jobs.read(*HEADER.unpack(header)))
            signal.alarm(int(seconds) + 2)  # ends a worker whose fork server was killed first
            outcome, value = _run(job)
            signal.alarm(0)
            bloated = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT > _BLOATED_BYTES
            line.sendall(frame((outcome, value, time.process_time(), bloated)))
    finally:
        os._exit(0)


def _confine() -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):  # a native library's panic prints the text that it was working on
        os.dup2(nowhere, stream)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is already in force
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    with suppress(OSError):  # short of memory, the kernel should take a worker and not the server
        Path("/proc/self/oom_score_adj").write_text("1000")


def _run(job: Callable[[], object]) -> tuple[Outcome, object]:
    try:
        return "returned", job()
    except ConstraintError as error:
        return "refused", str(error)
    except MemoryError:
        return "broke", f"needed more than {MEMORY_LIMIT >> 20} MiB of memory"
    except RecursionError:
        return "broke", "went too many levels deep"
    except BaseException as error:  # a Rust panic is no Exception
        origin = traceback.extract_tb(error.__traceback__)[-1]
        return "broke", f"hit an internal error ({type(error).__name__} in {origin.name}, line {origin.lineno})"
