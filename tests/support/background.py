"""One event loop on a thread of its own, so that tests which talk to servers can be plain, sequential code."""

import asyncio
import functools
import threading
import time

import uvloop

PATIENCE_SECONDS = 30


@functools.cache
def loop():
    running = uvloop.new_event_loop()
    threading.Thread(target=running.run_forever, daemon=True).start()
    return running


def begin(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, loop())


def run(coroutine):
    return begin(coroutine).result(2 * PATIENCE_SECONDS)


def until(condition, seconds=PATIENCE_SECONDS):
    """The first true value of `condition()`."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition.__code__}"
        time.sleep(pause)
        pause = min(1.2 * pause, 0.2)
    return value
