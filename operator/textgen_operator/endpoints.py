"""The operator's own HTTP ports: one for the kubelet's probes and one for metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.aiohttp import make_aiohttp_handler


@asynccontextmanager
async def serving(*, health_port: str | None, metrics_port: str | None) -> AsyncIterator[None]:
    """Listens on every address of each IP family that the machine has, since a pod's own may be of either."""
    runners = []
    routes: list[tuple[str | None, str, Handler]] = [
        (health_port, "/healthz", _alive),
        (metrics_port, "/metrics", make_aiohttp_handler()),
    ]
    try:
        for port, path, handler in routes:
            if port:
                app = web.Application()
                app.router.add_get(path, handler)
                runners.append(runner := web.AppRunner(app, access_log=None, shutdown_timeout=1))
                await runner.setup()
                await web.TCPSite(runner, None, int(port)).start()
        yield
    finally:
        for runner in runners:
            await runner.cleanup()


async def _alive(_: web.Request) -> web.Response:
    """An answer shows that the event loop turns. A watch or an election that dies ends the process."""
    return web.json_response({})
