"""A network between a client and a server on loopback, which a test can take down."""

import asyncio
import contextlib
from urllib.parse import urlsplit

from tests.support import background


class Relay:
    def __init__(self, url):
        self._port, self._up, self._writers = urlsplit(url).port, True, set()

    def __enter__(self):
        self._server = background.run(asyncio.start_server(self._join, "127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    def __exit__(self, *_):
        background.loop().call_soon_threadsafe(self._server.close)
        background.run(self._cut())

    @contextlib.contextmanager
    def down(self):
        background.run(self._cut())
        yield
        self._up = True

    async def _cut(self):
        self._up = False
        while self._writers:
            self._writers.pop().transport.abort()

    async def _join(self, from_client, to_client):
        if not self._up:
            to_client.transport.abort()
            return
        self._writers.add(to_client)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers.add(to_server)
        await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))


async def _copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while (data := await reader.read(65536)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
