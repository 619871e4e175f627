"""Calls to the engine. Every failure leaves here as an ApiError."""

from collections.abc import Callable
from contextvars import ContextVar
from types import TracebackType
from typing import Self, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType, structs

from textgen_runtime.engines.dialect import Dialect
from textgen_runtime.http.client import Client, Response
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine import wire
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.request import Settings

T = TypeVar("T")

_MAX_LINE_BYTES = 64 * 2**20  # the longest event is the echo of a prompt with its logprobs

read_to_count: ContextVar[list[int]] = ContextVar("read_to_count")
"""Gets the length of each prompt that the model had to read, only so that the running task could count it."""


class Card(Struct):
    id: str
    owned_by: str = ""
    max_model_len: int | None = None


class EngineSettings(Struct):
    """Unset where the engine does not say."""

    tool_call_parser: str | UnsetType | None = UNSET
    max_req_input_len: int | None = None


class _Cards(Struct):
    data: list[Card]


class _Tokens(Struct):
    tokens: list[int]


class _Detokenized(Struct):
    prompt: str | None = None  # vLLM
    text: str | None = None  # SGLang


class Engine:
    def __init__(self, url: str, dialect: Dialect) -> None:
        self.dialect = dialect
        self.model = ""
        """The engine's own name for the model, which need not be the one we serve it under."""
        self._http = Client(url)
        # For the watchdog: generations begun, generations under way, and times that the engine sent part of one.
        self.begun = 0
        self.under_way = 0
        self.progress = 0

    @property
    def connections_made(self) -> int:
        return self._http.connections_made

    async def generate(self, call: EngineCall, model: str | None = None) -> wire.Chunk:
        return wire.read_chunk(await self._watched(call.path, call.encode(self.dialect, model or self.model)))

    async def compute(self, path: bytes, fields: dict[str, object], shape: type[T]) -> T:
        """Runs the model through a route of the engine's own."""
        return _read(path, await self._watched(path, msgspec.json.encode(fields)), shape)

    def stream(self, call: EngineCall, model: str | None = None, *, running_usage: bool = False) -> "ChunkStream":
        """With `running_usage` every chunk counts the tokens so far, for a caller that may not read to the end."""
        options = {"include_usage": True, "continuous_usage_stats": running_usage}
        return ChunkStream(self, self._http, call.path, call.encode(self.dialect, model or self.model, options))

    async def tokenize(self, call: EngineCall) -> list[int]:
        if isinstance(call.prompt, list):
            return call.prompt
        return (await self._ask(b"/tokenize", {**call.extras, **call.prompt_fields()}, _Tokens)).tokens

    async def count(self, call: EngineCall) -> int:
        """The tokens of a prompt, with those that its images become. May raise if the context cannot hold them."""
        if self.dialect.tokenizes_images or not call.has_images:
            return len(await self.tokenize(call))
        chunk = await self.generate(structs.replace(call, settings=Settings(max_tokens=1), lowered=None))
        tokens = chunk.usage.prompt_tokens if chunk.usage else 0
        read_to_count.get([]).append(tokens)
        return tokens

    async def tokenize_text(self, text: str) -> list[int]:
        """With no token that marks the beginning of a prompt."""
        return (await self._ask(b"/tokenize", {"prompt": text, "add_special_tokens": False}, _Tokens)).tokens

    async def detokenize(self, tokens: list[int]) -> str:
        found = await self._ask(b"/detokenize", {"tokens": tokens, "skip_special_tokens": False}, _Detokenized)
        return found.prompt or found.text or ""

    async def cards(self) -> list[Card]:
        return (await self._ask(b"/v1/models", None, _Cards)).data

    async def settings(self) -> EngineSettings:
        if not (path := self.dialect.settings_path):
            return EngineSettings()
        status, body = await self.fetch(path.encode())
        return _read(path.encode(), body, EngineSettings) if status == 200 else EngineSettings()

    async def fetch(self, path: bytes, body: bytes | None = None) -> tuple[int, bytes]:
        try:
            with await self._http.send(path, body) as response:
                return response.status, await response.read_all()
        except OSError as cause:
            raise _lost(cause) from None

    def abort(self, error: ApiError) -> None:
        self._http.abort(error)

    def close(self) -> None:
        self._http.close()

    async def _ask(self, path: bytes, fields: dict[str, object] | None, shape: type[T]) -> T:
        asked = None if fields is None else msgspec.json.encode({**fields, "model": self.model})
        status, body = await self.fetch(path, asked)
        if status != 200:
            raise wire.failure(status, body)
        return _read(path, body, shape)

    async def _watched(self, path: bytes, asked: bytes) -> bytes:
        self.begun += 1
        self.under_way += 1
        try:
            status, body = await self.fetch(path, asked)
        finally:
            self.under_way -= 1
        if status != 200:
            raise wire.failure(status, body)
        self.progress += 1
        return body


class ChunkStream:
    """Server-sent events from the engine. Leaving the `async with` early stops the engine's work."""

    _response: Response

    def __init__(self, engine: Engine, http: Client, path: bytes, body: bytes) -> None:
        self._engine = engine
        self._http = http
        self._path = path
        self._body = body
        self._unfinished = bytearray()

    async def __aenter__(self) -> Self:
        self._engine.begun += 1
        self._engine.under_way += 1
        try:
            response = await self._http.send(self._path, self._body)
            if response.status != 200:
                with response:
                    raise wire.failure(response.status, await response.read_all())
        except BaseException as cause:
            self._engine.under_way -= 1
            if isinstance(cause, OSError):
                raise _lost(cause) from None
            raise
        self._response, self._body = response, b""
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._engine.under_way -= 1
        self._response.__exit__(kind, error, trace)

    async def read(self, relay: Callable[[list[wire.Chunk]], bool] | None = None) -> list[wire.Chunk] | None:
        """The chunks that have arrived, which may be none yet; None at the end. `relay` is as in Response.read."""
        try:
            data = await self._response.read((lambda part: relay(self._chunks(part))) if relay else None)
        except OSError as cause:
            raise _lost(cause) from None
        return self._chunks(data) if data else None

    def _chunks(self, data: bytes) -> list[wire.Chunk]:
        # Only whole lines are decoded, so a character that the network split is whole again.
        *lines, rest = data.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join((self._unfinished, lines[0]))
            self._unfinished.clear()
        if rest:
            self._unfinished += rest
            if len(self._unfinished) > _MAX_LINE_BYTES:
                raise ApiError("engine_error", "the engine's reply has a line with no end")
        chunks = [
            wire.read_chunk(event)
            for line in lines
            if line[:5] == b"data:" and (event := line[5:].strip()) and event != b"[DONE]"
        ]
        self._engine.progress += len(chunks)
        return chunks


def _read(path: bytes, body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.DecodeError as problem:
        raise ApiError("engine_error", f"the engine's reply to {path.decode()} cannot be read: {problem}") from None


def _lost(cause: OSError) -> ApiError:
    return ApiError("engine_error", f"the engine is not reachable: {cause.strerror or str(cause) or 'no answer'}")
