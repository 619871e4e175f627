"""The routes. They run on a thread of their own, so that they answer while the model steps."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import msgspec

from textgen_runtime.constraints.types import ConstraintError
from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.worker.api import requests
from textgen_runtime.worker.api.adapters import AdapterRoutes
from textgen_runtime.worker.api.metrics import Metrics
from textgen_runtime.worker.api.replies import Reply, event
from textgen_runtime.worker.api.requests import ChatRequest, CompletionRequest, DetokenizeRequest
from textgen_runtime.worker.api.tasks import Tasks
from textgen_runtime.worker.api.text_side import TextSide
from textgen_runtime.worker.decoding.generation import Generation, Piece
from textgen_runtime.worker.decoding.scheduler import Scheduler

T = TypeVar("T")

_MAX_BODY_BYTES = 2**30  # the highest limit that the front can be given
_MAX_WAITING = 8192
_PREPARING_THREADS = 4

_log = logging.getLogger(__name__)


class App:
    def __init__(
        self,
        text_side: TextSide,
        scheduler: Scheduler,
        *,
        model: str,
        engine: str,
        adapters: AdapterRoutes | None = None,
    ) -> None:
        self._text_side = text_side
        self._scheduler = scheduler
        self._model = model
        self._engine = engine
        self._tasks = Tasks(text_side, scheduler.limits)
        self._metrics = Metrics(scheduler, model)
        self._preparers = ThreadPoolExecutor(_PREPARING_THREADS, "prepare")
        self._routes: dict[tuple[str, str], Callable[[Exchange], Awaitable[object]]] = {
            ("POST", "/v1/chat/completions"): partial(self._generate, ChatRequest),
            ("POST", "/v1/completions"): partial(self._generate, CompletionRequest),
            ("POST", "/tokenize"): self._tokenize,
            ("POST", "/detokenize"): self._detokenize,
            ("GET", "/v1/models"): self._models,
            ("GET", "/health"): self._health,
            ("GET", "/metrics"): self._report,
        }
        self._adapters = adapters
        if adapters:
            self._routes["POST", "/v1/load_lora_adapter"] = adapters.load
            self._routes["POST", "/v1/unload_lora_adapter"] = adapters.unload

    def screen(self, exchange: Exchange) -> int:
        if (exchange.method, exchange.path) not in self._routes:
            raise ApiError("not_found", f"there is no route {exchange.method} {quoted(exchange.path)}")
        return _MAX_BODY_BYTES

    def refuse(self, exchange: Exchange, error: ApiError) -> None:
        body = {"error": {**error.body()["error"], "code": error.status}}  # vLLM's code is the status
        if exchange.status:
            exchange.send(event(body))
            exchange.close_stream()
        else:
            exchange.reply(error.status, msgspec.json.encode(body))

    async def serve(self, exchange: Exchange) -> None:
        try:
            answer = await self._routes[exchange.method, exchange.path](exchange)
            if not exchange.status:
                exchange.reply(200, msgspec.json.encode(answer))
        except ApiError as error:
            self.refuse(exchange, error)
        except Exception as error:
            # Without its message, which may quote a prompt.
            _log.error("%s failed with %s", exchange.path, type(error).__name__)
            self.refuse(exchange, ApiError("internal_error", f"{type(error).__name__}: {error}"))

    async def _generate(self, shape: type[ChatRequest] | type[CompletionRequest], exchange: Exchange) -> None:
        request: ChatRequest | CompletionRequest = requests.read(exchange.body, shape)
        adapter = None if request.model == self._model else request.model
        if adapter is not None and not (self._adapters and adapter in self._adapters.loaded):
            raise ApiError("model_not_found", f"this engine serves {self._model!r}", "model")
        if len(self._scheduler.waiting) >= _MAX_WAITING:
            raise ApiError("overloaded", f"{_MAX_WAITING} requests are waiting already")
        loop = asyncio.get_running_loop()
        pieces: asyncio.Queue[Piece | Exception] = asyncio.Queue()

        def deliver(piece: Piece | Exception) -> None:
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

        tokenizer = self._text_side.tokenizer
        generation = await self._aside(lambda: Generation(self._tasks.of(request, adapter), tokenizer, deliver))
        reply = Reply(request, generation.task, tokenizer, self._model)
        self._scheduler.submit(generation)
        try:
            if not request.stream:
                exchange.reply(200, reply.whole(_checked(await pieces.get())))
                return
            exchange.open_stream("text/event-stream")
            while True:
                exchange.send(reply.events(piece := _checked(await pieces.get())))
                if piece.finish:
                    break
                if exchange.outlet.congested:
                    await exchange.outlet.cleared()
            exchange.close_stream()
        finally:
            generation.cancelled = True  # the server cancels this task when the client leaves

    async def _tokenize(self, exchange: Exchange) -> object:
        context = self._scheduler.limits.context
        tokens = await self._aside(lambda: self._text_side.prompt(requests.read_either(exchange.body), context))
        return {"count": len(tokens), "max_model_len": context, "tokens": tokens}

    async def _detokenize(self, exchange: Exchange) -> object:
        tokens = requests.read(exchange.body, DetokenizeRequest).tokens
        self._tasks.check_ids("tokens", tokens)
        return {"prompt": await self._aside(lambda: self._text_side.tokenizer.decode(tokens))}

    async def _models(self, exchange: Exchange) -> object:
        context = self._scheduler.limits.context
        card = {"id": self._model, "object": "model", "owned_by": self._engine, "max_model_len": context}
        adapters = sorted(self._adapters.loaded) if self._adapters else []
        return {"object": "list", "data": [card, *(card | {"id": name, "parent": self._model} for name in adapters)]}

    async def _health(self, exchange: Exchange) -> object:
        """The process ends with its decode loop, so to answer is to be alive."""
        return {}

    async def _report(self, exchange: Exchange) -> None:
        exchange.reply(200, self._metrics.text(), "text/plain; version=0.0.4; charset=utf-8")

    async def _aside(self, work: Callable[[], T]) -> T:
        """A long prompt or a large grammar takes a while, which the other requests must not wait for."""
        return await asyncio.get_running_loop().run_in_executor(self._preparers, work)


def _checked(piece: Piece | Exception) -> Piece:
    if isinstance(piece, Exception):
        raise ApiError("invalid_constraint" if isinstance(piece, ConstraintError) else "internal_error", str(piece))
    return piece
