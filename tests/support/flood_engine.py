"""A scripted engine with ready-made large replies, so that under a flood it is the front that is measured.

A word in the prompt picks the reply. Any other request gets the scripted engine's usual one.
"""

import argparse
import asyncio
import functools
import json
import re
import threading
from collections import deque

from aiohttp import web

from tests.support.scripted_engine import ScriptedEngine

_ORDER = re.compile(rb"@(hold|logprobs|large|lines|endless):(\d+)")


class FloodEngine(ScriptedEngine):
    def __init__(self, **options):
        super().__init__(**options)
        self._turns = asyncio.Semaphore(4)  # writes in one turn of the loop, which accepts only one connection in each

    async def _generate(self, request):
        order = _ORDER.search(await request.read(), 0, 200)
        if order is None:
            return await super()._generate(request)
        kind, count = order[1].decode(), int(order[2])
        self.tokens += 1
        if kind == "hold":
            await asyncio.sleep(count)
        events = kind in ("lines", "endless")
        response = web.StreamResponse(headers={"content-type": "text/event-stream" if events else "application/json"})
        data = memoryview(_REPLIES[kind](count))
        if kind == "large":  # as engines send a whole reply; the others come in chunks, as through some proxies
            response.content_length = len(data)
        await response.prepare(request)
        for start in range(0, len(data), 2**16):
            async with self._turns:
                await asyncio.sleep(0)
            await response.write(data[start : start + 2**16])
        return response


def _whole(text, logprobs=None):
    choice = {"message": {"content": text}, "logprobs": logprobs, "finish_reason": "stop"}
    return json.dumps({"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}).encode()


@functools.cache
def _event(piece):
    choice = {"delta": {}, "finish_reason": "stop"} if piece is None else {"delta": {"content": piece}}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


def _events(pieces):
    return b"".join(map(_event, [*pieces, None]))


def _with_logprobs(tokens):
    entry = {"token": " word", "logprob": -1.2345678901234567, "bytes": [32, 119, 111, 114, 100]}
    entries = b",".join([json.dumps({**entry, "top_logprobs": [entry] * 20}).encode()] * tokens)
    return _whole(" word" * tokens, {"content": ["@"]}).replace(b'"@"', entries)


def _json_lines(size):
    item = '{"id": 1234, "name": "a name"}'
    return _events(["[\n", *[f"{item},\n"] * (size // (len(item) + 2)), f"{item}]\n"])


_REPLIES = {
    "hold": lambda _: _whole("{}"),
    "logprobs": functools.cache(_with_logprobs),
    "large": functools.cache(lambda size: _whole("@").replace(b"@", b"a" * size)),
    "lines": _json_lines,
    "endless": lambda size: b"data:\n\n" + _events(["@"]).replace(b"@", b"a" * size),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    with FloodEngine(port=parser.parse_args().port, context=2**30) as engine:
        engine.requests = deque(maxlen=1)
        threading.Event().wait()


if __name__ == "__main__":
    main()
