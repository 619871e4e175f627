"""What one client can send within the documented limits to hurt the others.

Each takes the front's port and a scale, and returns how often each status came. The tests run them at a scale of 1.
"""

import asyncio
import contextlib
import itertools
import json
import re
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable

Statuses = Counter[int]
Flood = Callable[[int, int], Coroutine[None, None, Statuses]]

UNANSWERED = 0
"""The status of a request that was still open when the flood left, or whose connection was closed."""
DESCRIPTORS = 1024
"""The front's limit while idle connections come."""

_MIB = 2**20
_JSON = r"""
root ::= value
value ::= "{" ws (pair ("," ws pair)*)? "}" | "[" ws (value ("," ws value)*)? ws "]" | string | [0-9]+
pair ::= string ":" ws value
string ::= "\"" [^"]* "\""
ws ::= [ \n]*
"""


def request(prompt: str, *headers: str, key: str = "flooder", **fields: object) -> bytes:
    body = json.dumps({"messages": [{"role": "user", "content": prompt}], **fields}).encode()
    head = ["POST /v1/chat/completions HTTP/1.1", "host: localhost", f"content-length: {len(body)}", *headers]
    return "\r\n".join([*head, f"x-api-key: {key}", "", ""]).encode() + body


class Client:
    """One connection, with less work for each request than a library would do."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self.writer = writer
        self.reusable = True

    async def status(self) -> int:
        """Reads a reply's head, and leaves its body."""
        try:
            self._head = await self._reader.readuntil(b"\r\n\r\n")
        except (asyncio.IncompleteReadError, ConnectionError):
            self.reusable = False
            return UNANSWERED
        self.reusable = b"connection: close" not in self._head
        return int(self._head[9:12])

    async def ask(self, data: bytes) -> int:
        self.writer.write(data)
        if (status := await self.status()) and (length := re.search(rb"content-length: (\d+)", self._head)):
            left = int(length[1])
            while left and (part := await self._reader.read(min(left, _MIB))):
                left -= len(part)
        elif status:
            tail = b""
            while not tail.endswith(b"\r\n0\r\n\r\n") and (part := await self._reader.read(_MIB)):
                tail = (tail + part)[-100:]
            return status if b"[DONE]" in tail else UNANSWERED
        return status


async def connect(port: int) -> Client:
    return Client(*await asyncio.open_connection("127.0.0.1", port))


@contextlib.asynccontextmanager
async def _clients(port: int, count: int) -> AsyncIterator[list[Client]]:
    clients: list[Client] = []
    try:
        for _ in range(count):
            clients.append(await connect(port))  # noqa: PERF401 (those made so far must be closed)
        yield clients
    finally:
        for client in clients:
            client.writer.transport.abort()


async def _within(seconds: float, replies: Iterable[Awaitable[int]]) -> Statuses:
    tasks = [asyncio.ensure_future(reply) for reply in replies]
    done, pending = await asyncio.wait(tasks, timeout=seconds)
    for task in pending:
        task.cancel()
    return Counter([*(task.result() for task in done), *[UNANSWERED] * len(pending)])


async def _at_once(port: int, requests: list[bytes], seconds: float = 120) -> Statuses:
    async with _clients(port, len(requests)) as clients:
        return await _within(seconds, map(Client.ask, clients, requests))


async def _in_turn(port: int, data: bytes, count: int) -> Statuses:
    statuses: Statuses = Counter()
    while statuses.total() < count:
        async with _clients(port, 1) as (client,):
            while client.reusable and statuses.total() < count:
                statuses[await client.ask(data)] += 1
    return statuses


def _patience(scale: int) -> int:
    return 1 + scale


async def large_bodies_with_many_choices(port: int, scale: int) -> Statuses:
    return await _at_once(port, [request("@hold:600 " + "a" * 10**6, n=16)] * 120 * scale, _patience(scale))


async def logprobs_of_many_choices(port: int, scale: int) -> Statuses:
    data = request("@logprobs:2000", n=128, max_tokens=2000, logprobs=True, top_logprobs=20)
    return await _at_once(port, [data] * scale)


async def unread_replies(port: int, scale: int) -> Statuses:
    async with _clients(port, 36 * scale) as clients:
        for client in clients:
            client.writer.write(request("@large:12000000"))
        return await _within(120, map(Client.status, clients))


async def new_schemas(port: int, scale: int) -> Statuses:
    def schema() -> object:
        prefix = secrets.token_hex(4)
        fields = {f"{prefix}_{number}": {"type": "string"} for number in range(200)}
        return {"type": "object", "properties": fields}

    requests = [request("@hold:0", json_schema=schema(), describe_constraint=False) for _ in range(600 * scale)]
    return await _at_once(port, requests, _patience(scale))


async def many_log_lines(port: int, scale: int) -> Statuses:
    return await _in_turn(port, request("Hi"), 1200 * scale)


async def stop_string_on_every_line(port: int, scale: int) -> Statuses:
    return await _at_once(port, [request(f"@lines:{39_000 * scale}", guided_grammar=_JSON, stop=["\n"])])


async def idle_connections(port: int, scale: int) -> Statuses:
    async with _clients(port, 1) as (running,):
        reply = asyncio.ensure_future(running.ask(request(f"@hold:{_patience(scale)}")))
        async with _clients(port, (DESCRIPTORS + 100) * scale), _clients(port, 20) as late:
            return await _within(120, [reply, *(client.ask(request("@hold:1")) for client in late)])


async def stalled_uploads(port: int, scale: int) -> Statuses:
    data = request("a" * (16 * _MIB - 100))[:-1]
    async with _clients(port, 9 * scale) as clients:
        return await _within(_patience(scale), map(Client.ask, clients, itertools.repeat(data)))


async def commas(port: int, scale: int) -> Statuses:
    return await _at_once(port, [request("@hold:0 " + "," * 1_600_000 * scale)])


async def kept_alive_connections(port: int, scale: int) -> Statuses:
    """Each asks until it is told to connect again, or for a minute."""

    async def until_closed(client: Client) -> int:
        while (status := await client.ask(request("Hi"))) == 200 and client.reusable:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        return status

    async with _clients(port, 8 * scale) as clients:
        return await _within(60, map(until_closed, clients))


async def posts_from_another_site(port: int, scale: int) -> Statuses:
    return await _in_turn(port, request("Hi", "origin: https://other.example", "content-type: text/plain"), 100 * scale)


async def long_engine_line(port: int, scale: int) -> Statuses:
    return await _at_once(port, [request(f"@endless:{1_500_000 * scale}", stream=True)])


FLOODS: dict[Flood, set[int]] = {
    large_bodies_with_many_choices: {UNANSWERED, 429},
    logprobs_of_many_choices: {413, 429},
    unread_replies: {200, 429},
    new_schemas: {UNANSWERED, 200, 429},
    many_log_lines: {200},
    stop_string_on_every_line: {200},
    idle_connections: {200},
    stalled_uploads: {UNANSWERED, 429},
    commas: {200},
    kept_alive_connections: {200},
    posts_from_another_site: {403},
    long_engine_line: {200},
}
"""With the statuses that each may get."""
