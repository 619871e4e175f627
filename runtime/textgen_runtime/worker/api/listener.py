"""The HTTP server's thread. The main thread is left to the model, because frameworks bind a device to it."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvloop

from textgen_runtime.http.server import App, Server
from textgen_runtime.worker.backend import StartError

_IDLE_SECONDS = 5  # as uvicorn, which the front's pool of connections counts on


@contextmanager
def listening(app: App, host: str, port: int) -> Iterator[int]:
    """Gives the port. On leaving, open connections are cut, which their clients see as a failure."""
    loop = uvloop.new_event_loop()
    server = Server(app, idle_seconds=_IDLE_SECONDS)
    thread = threading.Thread(target=loop.run_forever, name="http", daemon=True)
    thread.start()

    async def close() -> None:
        server.close()
        await asyncio.gather(*(asyncio.all_tasks() - {asyncio.current_task()}), return_exceptions=True)

    try:
        try:
            bound = asyncio.run_coroutine_threadsafe(server.listen(host, port), loop).result()
        except OSError as error:
            raise StartError(f"cannot listen on {host}:{port} ({error.strerror}): choose another port") from None
        try:
            yield bound
        finally:
            asyncio.run_coroutine_threadsafe(close(), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
