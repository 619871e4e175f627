"""An engine that says what a test tells it to: for faults, and for replies that a weak model will not give on demand.

It speaks vLLM's dialect, or SGLang's where that differs. As a process, `python -m tests.support.scripted_engine`, it
prints its URL and then answers every request with as many tokens as `max_tokens` allows.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import math
import os
import re
import threading
import weakref
from collections import deque
from pathlib import Path

from aiohttp import web

from tests.support import background
from tests.support.ports import reserved_port
from tests.support.script import Cut, Fail, Forever, Gate, Pause, Say, Think, Use
from tests.support.shortest_sentence import shortest_sentence

_TOKEN = re.compile(r"<\|\w+\|>|\A\n|\s*[^\s<]+|<|\s+")
IMAGE_TOKENS = 100
_IMAGE = " image" * IMAGE_TOKENS


class ScriptedEngine:
    def __init__(self, dialect="vllm", *, port=0, context=4096):
        self.dialect, self.port, self.context = dialect, port, context
        self.default = self.obey
        """Gives the Say for a request's body when no scripted one is left."""
        self.requests = deque(maxlen=10_000)
        """The bodies of generation requests."""
        self.chances = {}
        """The probability of each word, wherever it stands, for requests that score given tokens."""
        self.template = rendered
        """Gives the prompt for a request's body, or raises ValueError as a template that refuses it does."""
        self.settings = {}
        """What SGLang says of itself."""
        self.adapters = {}
        """Those that are loaded, each with the `scripted` of its config: what it `says`, its `logprob`, its `fault`."""
        self.health = 200
        self.drops_reused_connections = False
        """As if it closed each idle connection at the moment when it is used again."""
        self.dropped = self.active = self.peak = self.abandoned = self.tokens = self.health_checks = 0
        self._script = deque()
        self._frozen = None
        self._vocabulary = {}
        self._used = weakref.WeakSet()
        self._runner = None

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.port = self.port or stack.enter_context(reserved_port())  # so that it is still ours after `kill`
            self.start()
            stack.callback(self.kill)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def script(self, *replies):
        """The next replies, in order. A string is a reply of one piece."""
        self._script.extend(Say(reply) if isinstance(reply, str) else reply for reply in replies)

    def adapter_in(self, body):
        """As the real ones choose: SGLang takes a name without its prefix for the base model."""
        name = body.get("model", "inner")
        name = name.partition(":")[2] if self.dialect == "sglang" else name.removeprefix("inner")
        if "-lora-" in name and name not in self.adapters:
            raise ValueError(f"The model `{name}` does not exist.")
        return self.adapters.get(name, {})

    def obey(self, body):
        grammar = self.grammar_in(body)
        if not grammar and (word := self.adapter_in(body).get("says")):
            return Say(word)
        return Say(shortest_sentence(grammar)) if grammar else Say("Hello", " there.")

    def grammar_in(self, body):
        """Only from the field that this engine honours."""
        return body.get("ebnf") if self.dialect == "sglang" else body.get("structured_outputs", {}).get("grammar")

    def freeze(self):
        """Like a dead device: nothing is generated, and every other route still answers."""
        self._frozen = Gate()

    def start(self):
        """Also after `kill`, on the same port."""
        background.run(self._start())

    def kill(self):
        if self._runner:
            background.run(self._kill())

    async def _start(self):
        app = web.Application(client_max_size=2**30, middlewares=[self._drop_if_reused, _refusing])
        lora = "" if self.dialect == "sglang" else "/v1"
        app.add_routes(
            [
                web.post(f"{lora}/load_lora_adapter", self._load_adapter),
                web.post(f"{lora}/unload_lora_adapter", self._unload_adapter),
                web.post("/v1/chat/completions", self._generate),
                web.post("/v1/completions", self._generate),
                web.post("/generate", self._score_span),
                web.post("/tokenize", self._tokenize),
                web.post("/detokenize", self._detokenize),
                web.get("/v1/models", self._models),
                web.get("/server_info", self._settings),
                web.get("/metrics", self._metrics),
                web.get("/health", self._health),
                web.get("/model_info" if self.dialect == "sglang" else "/ping", self._health),
            ]
        )
        self._frozen, self.adapters = None, {}
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start()
        self.port = self._runner.addresses[0][1]

    async def _kill(self):
        runner, self._runner = self._runner, None
        for site in runner.sites:
            await site.stop()
        for connection in runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        await runner.cleanup()

    @web.middleware
    async def _drop_if_reused(self, request, handler):
        if self.drops_reused_connections and request.task in self._used:
            self.dropped += 1
            return _cut(request)
        self._used.add(request.task)  # one task serves one connection
        return await handler(request)

    async def _health(self, request):
        self.health_checks += 1
        return web.Response(status=self.health)

    async def _models(self, request):
        card = {"owned_by": self.dialect, "max_model_len": self.context}
        return web.json_response({"data": [{"id": name, **card} for name in ("inner", *self.adapters)]})

    def _require_admin(self, request):
        key = os.getenv("SGLANG_ADMIN_API_KEY")
        if self.dialect == "sglang" and not (key and request.headers.get("authorization") == f"Bearer {key}"):
            raise web.HTTPForbidden

    async def _load_adapter(self, request):
        self._require_admin(request)
        body = await request.json()
        config = await asyncio.to_thread(Path(body["lora_path"], "adapter_config.json").read_text)
        orders = json.loads(config).get("scripted", {})
        if orders.get("fault") == "dies":
            await asyncio.shield(self._kill())
        if orders.get("fault") or body["lora_name"] in self.adapters:
            raise ValueError(orders.get("fault", "it has already been loaded"))
        self.adapters[body["lora_name"]] = orders
        return web.Response(text="Success")

    async def _unload_adapter(self, request):
        self._require_admin(request)
        return web.Response(status=404 if self.adapters.pop((await request.json())["lora_name"], None) is None else 200)

    async def _settings(self, request):
        return web.json_response(self.settings)

    async def _metrics(self, request):
        name = f"{self.dialect}:generation_tokens_total"
        return web.Response(text=f"# TYPE {name} counter\n{name} {self.tokens}\n")

    async def _tokenize(self, request):
        prompt = self.template(await request.json())
        words = _TOKEN.findall(prompt.replace(_IMAGE, " image") if self.dialect == "sglang" else prompt)
        return web.json_response({"tokens": [self._vocabulary.setdefault(w, len(self._vocabulary)) for w in words]})

    async def _detokenize(self, request):
        words = list(self._vocabulary)
        text = "".join(words[token] for token in (await request.json())["tokens"])
        return web.json_response({"text" if self.dialect == "sglang" else "prompt": text})

    def _logprobs(self, tokens):
        words = list(self._vocabulary)
        return [math.log(self.chances.get(words[token], 1e-6)) for token in tokens]

    async def _score_span(self, request):
        body = await request.json()
        tokens = body["input_ids"][body["logprob_start_len"] :]
        span = zip([None, *self._logprobs(tokens[1:])], tokens, [None] * len(tokens), strict=True)
        return web.json_response({"meta_info": {"input_token_logprobs": list(span)}})

    async def _generate(self, request):
        body = await request.json()
        self.requests.append(body)
        prompt = body.get("prompt")
        if self.chances and (scored := body.get("allowed_token_ids") or (body.get("echo") and prompt)):
            return web.json_response({"choices": [{"logprobs": {"token_logprobs": self._logprobs(scored)}}]})
        if self.adapters and body.get("logprobs") == 1:
            logprob = self.adapter_in(body).get("logprob", -2) if body["model"] != "inner" else -1
            return web.json_response({"choices": [{"logprobs": {"token_logprobs": [logprob]}}]})
        used = len(prompt if isinstance(prompt, list) else _TOKEN.findall(self.template(body)))
        if used + (body.get("max_tokens") or 0) > self.context:
            say = Say(Fail(400, f"This model's maximum context length is {self.context} tokens."))
        else:
            say = self._script.popleft() if self._script else self.default(body)
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            return await self._play(_Reply(request, body, say, self.dialect, used), say)
        except (asyncio.CancelledError, ConnectionError):
            self.abandoned += 1
            raise asyncio.CancelledError from None
        finally:
            self.active -= 1

    async def _play(self, reply, say):
        for step in _unrolled(say.steps):
            if self._frozen:
                await self._frozen.passed()
            match step:
                case Gate():
                    await step.passed()
                case Pause(seconds):
                    await asyncio.sleep(seconds)
                case Fail():
                    return await reply.fail(step)
                case Cut():
                    return _cut(reply.request)
                case _:
                    self.tokens += 1
                    await reply.add(step)
        return await reply.end(say.finish)


@web.middleware
async def _refusing(request, handler):
    try:
        return await handler(request)
    except ValueError as error:
        return web.json_response({"error": {"message": str(error), "code": 400}}, status=400)


def rendered(body):
    """The prompt under a ChatML template that, like real ones, writes in everything it is given."""
    if "messages" not in body:
        return body["prompt"]
    given = [body[name] for name in ("tools", "documents", "chat_template_kwargs") if name in body]
    text = json.dumps(given, ensure_ascii=False) if given else ""
    for message in body["messages"]:
        rest = {name: value for name, value in message.items() if name not in ("role", "content")}
        beside = json.dumps(rest, ensure_ascii=False) if rest else ""
        content = message["content"]
        if isinstance(content, list):
            content = "".join(part.get("text", _IMAGE) for part in content)
        text += f"<|im_start|>{message['role']}\n{content}{beside}<|im_end|>\n"
    return text + "<|im_start|>assistant\n"


class _Reply:
    def __init__(self, request, body, say, dialect, prompt_tokens):
        self.request, self._split, self._dialect = request, say.split, dialect
        self._chat, self._streams = "messages" in body, body.get("stream")
        self._options = body.get("stream_options", {})
        self._usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 0}
        self._message = {"role": "assistant", "content": ""}
        self._calls = []
        kind = "text/event-stream" if self._streams else "application/json"
        self._response = web.StreamResponse(headers={"content-type": kind})

    async def add(self, step):
        self._usage["completion_tokens"] += 1
        if isinstance(step, Use):
            part = {"function": {"arguments": step.arguments}}
            if step.name:
                part = {"id": f"call_{len(self._calls)}", "type": "function", "function": dict(vars(step))}
                self._calls.append({**part, "function": dict(vars(step))})
            else:
                self._calls[-1]["function"]["arguments"] += step.arguments
            delta = {"tool_calls": [{"index": len(self._calls) - 1, **part}]}
        else:
            thought = "reasoning_content" if self._dialect == "sglang" else "reasoning"
            field, text = (thought, step.text) if isinstance(step, Think) else ("content", step)
            delta = {field: text}
            if not self._streams:
                self._message[field] = self._message.get(field, "") + text
        if self._streams:
            await self._event(self._chunk("delta", delta, None, self._options.get("continuous_usage_stats")))

    async def end(self, finish):
        if self._calls and finish == "stop":
            finish = "tool_calls"
        if not self._streams:
            whole = self._chunk("message", {**self._message, "tool_calls": self._calls}, finish, True)
            return await self._whole(200, whole)
        await self._event(self._chunk("delta", {"content": ""}, finish, False))
        if self._options.get("include_usage"):
            await self._event({"choices": [], "usage": self._usage})
        return await self._write(b"data: [DONE]\n\n")

    async def fail(self, step):
        error = {"message": step.message, "type": "Error", "param": None, "code": step.status}
        if not self._response.prepared:
            return await self._whole(
                step.status, {"object": "error", **error} if self._dialect == "sglang" else {"error": error}
            )
        await self._event({"error": error})
        return await self._write(b"data: [DONE]\n\n")

    def _chunk(self, field, said, finish, with_usage):
        choice = {field: said} if self._chat else {"text": said.get("content", "")}
        kind = "text_completion" if not self._chat else "chat.completion" + (".chunk" if self._streams else "")
        chunk = {"id": "cmpl-8f1d2a6b9c3e4d70", "object": kind, "created": 1798190000, "model": "inner"}
        chunk["choices"] = [{"index": 0, **choice, "logprobs": None, "finish_reason": finish}]
        return {**chunk, "usage": self._usage} if with_usage else chunk

    async def _whole(self, status, value):
        data = json.dumps(value, ensure_ascii=False).encode()
        if not self._split:
            return web.Response(status=status, body=data, content_type="application/json")
        self._response.set_status(status)
        return await self._write(data)

    async def _event(self, value):
        await self._write(f"data: {json.dumps(value, ensure_ascii=False)}\n\n".encode())

    async def _write(self, data):
        if not self._response.prepared:
            await self._response.prepare(self.request)
        size = self._split or len(data)
        for start in range(0, len(data), size):
            await self._response.write(data[start : start + size])
            if self._split:
                for _ in range(3):  # turns of the loop, in which a front that shares it reads this part alone
                    await asyncio.sleep(0)
        return self._response


def _unrolled(steps):
    for step in steps:
        yield from itertools.cycle((*step.steps, Pause(0))) if isinstance(step, Forever) else (step,)


def _cut(request):
    request.transport.abort()
    return web.Response()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--dialect", choices=("vllm", "sglang"), default="vllm")
    parser.add_argument("--token-seconds", type=float, default=0, help="the pause after each token")
    arguments = parser.parse_args()
    pause = (Pause(arguments.token_seconds),) if arguments.token_seconds else ()

    def reply(body):
        if engine.grammar_in(body):
            return engine.obey(body)
        token = (engine.adapter_in(body).get("says", " word"), *pause)
        return Say(*token * (body.get("max_tokens") or 16), finish="length")

    with ScriptedEngine(arguments.dialect, port=arguments.port, context=2**17) as engine:
        engine.default, engine.requests = reply, deque(maxlen=1)
        print(engine.url, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
