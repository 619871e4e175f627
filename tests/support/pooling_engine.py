"""An engine that embeds and reranks by counting letters in either engine's dialect, for what only the front does."""

import base64
from array import array

from aiohttp import web

from tests.support import background
from tests.support.script import Gate

CONTEXT = 100


def vector_of(text):
    return [float(len(text)), 0.5]


class PoolingEngine:
    def __init__(self, dialect, port=0):
        self._port = port
        self.dialect, self.requests = dialect, []
        self.vector_of = vector_of
        self._frozen = None

    def __enter__(self):
        background.run(self._start())
        return self

    def __exit__(self, *_):
        background.run(self._runner.cleanup())

    def freeze(self):
        self._frozen = Gate()

    async def _start(self):
        app = web.Application(client_max_size=2**30)
        app.add_routes([web.post("/v1/embeddings", self._embed), web.post("/v1/rerank", self._rerank)])
        app.add_routes([web.get(path, self._models) for path in ("/v1/models", "/health", "/model_info")])
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _models(self, request):
        return web.json_response({"data": [{"id": "inner", "owned_by": self.dialect, "max_model_len": CONTEXT}]})

    async def _read(self, request, field):
        self.requests.append(body := await request.json())
        if self._frozen:
            await self._frozen.passed()
        if max(map(len, body[field])) > CONTEXT and "truncate_prompt_tokens" not in body:
            raise web.HTTPBadRequest(text=f"This model's maximum context length is {CONTEXT} tokens.")
        return body, body[field]

    async def _embed(self, request):
        _, inputs = await self._read(request, "input")
        vectors = [self.vector_of(each) for each in inputs]
        if self.dialect == "vllm":
            vectors = [base64.b64encode(array("f", each)).decode() for each in vectors]
        data = [{"index": at, "embedding": each} for at, each in enumerate(vectors)]
        return web.json_response({"data": data, "usage": {"prompt_tokens": sum(map(len, inputs))}})

    async def _rerank(self, request):
        """The longer a document, the better."""
        _, documents = await self._read(request, "documents")
        ranked = sorted(enumerate(map(len, documents)), key=lambda each: -each[1])
        if self.dialect == "sglang":
            return web.json_response([{"index": at, "score": n, "meta_info": {"prompt_tokens": n}} for at, n in ranked])
        results = [{"index": at, "relevance_score": n} for at, n in ranked]
        return web.json_response({"results": results, "usage": {"prompt_tokens": sum(map(len, documents))}})
