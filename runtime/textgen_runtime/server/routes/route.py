"""What a route is, and what its handler is given."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import unquote

import msgspec
from msgspec import structs

from textgen_runtime.http.errors import ApiError
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.generation import description
from textgen_runtime.server.generation.pipeline import Pipeline
from textgen_runtime.server.record import Record
from textgen_runtime.server.request import Request
from textgen_runtime.server.routes.stream import EventStream, Format


@dataclass(slots=True)
class Visit:
    exchange: Exchange
    record: Record
    pipeline: Pipeline
    stream: EventStream | None = None

    @property
    def served_name(self) -> str:
        return self.pipeline.config.served_name

    @property
    def path_parameter(self) -> str:
        return unquote(self.exchange.path[self.record.route.index("{") :])

    def reply(self, value: object) -> None:
        self.exchange.reply(200, msgspec.json.encode(value))

    def with_header_preset(self, request: Request) -> Request:
        if request.preset is None and (header := self.exchange.headers.get(b"x-textgen-preset")):
            return structs.replace(request, preset=header.decode(errors="replace").strip())
        return request

    @asynccontextmanager
    async def measuring(self, request: Request) -> AsyncIterator[tuple[Engine, EngineCall]]:
        """The engine, and the request's prompt as generation would send it but for truncation."""
        job = await self.pipeline.prepare(self.with_header_preset(request), self.record)
        call, note = job.calls[0], job.descriptions[0]
        async with self.pipeline.admitted() as engine:
            unlimited = structs.replace(call.settings, max_tokens=None)
            described = note and await description.added(note, call, unlimited, engine, self.pipeline.model)
            yield engine, described or call

    async def answer(self, request: Request, form: Format) -> None:
        request = self.with_header_preset(request)
        if not request.stream:
            self.reply(form.whole(await self.pipeline.run(request, self.record)))
            return
        self.record.stream = True
        with EventStream(self.exchange, form, self.record) as self.stream:
            self.stream.end(await self.pipeline.run(request, self.record, self.stream))


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    summary: str
    handle: Callable[[Visit], Awaitable[None]]
    body: type | None = None
    returns: object = None
    """The type of a reply that is not streamed."""
    streams: bool = False
    needs_key: bool = True
    needs_engine: bool = True
    task: str | None = None
    """The task that a service must have for this route to work. None suits any."""
    error_body: Callable[[ApiError], object] = ApiError.body
    """An error in this route's dialect."""
    error_type: type | None = None
    """The type of that, where it is not OpenAI's."""
