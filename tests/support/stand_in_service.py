"""A service that sends the events that a test gives it: for what a real front will not say on demand."""

import json
from collections import deque

from aiohttp import web

from tests.support import background
from textgen_cli.local import free_port


def piece(text):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": None}]}


def finish(reason="stop", **beside):
    return {"choices": [{"index": 0, "delta": {}, "finish_reason": reason, **beside}]}


class StandInService:
    def __init__(self):
        self.requests, self.presets = [], ["cold"]
        self._script = deque()

    def __enter__(self):
        background.run(self._start())
        return self

    def __exit__(self, *_):
        background.run(self._runner.cleanup())

    def script(self, *events, headers=None):
        """The next reply. An event is sent as JSON, and bytes are sent as they are."""
        data = (each if isinstance(each, bytes) else f"data: {json.dumps(each)}\n\n".encode() for each in events)
        self._script.append(web.Response(body=b"".join(data), content_type="text/event-stream", headers=headers))

    def refuse(self, status, code, message):
        self._script.append(web.json_response({"error": {"code": code, "message": message}}, status=status))

    async def _start(self):
        app = web.Application(client_max_size=2**30)
        app.add_routes([web.get("/v1/models", self._models), web.post("/v1/chat/completions", self._chat)])
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", free_port()).start()  # Nobody takes it just after the end.
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _models(self, request):
        return web.json_response({"data": [{"id": "smol"}, *({"id": f"smol@{name}"} for name in self.presets)]})

    async def _chat(self, request):
        self.requests.append(await request.json())
        if not self._script:
            self.script(piece("ok"), finish())
        return self._script.popleft()
