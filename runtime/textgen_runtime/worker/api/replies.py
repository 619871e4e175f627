"""A reply's pieces in OpenAI's two formats, whole or streamed."""

import secrets
import time
from collections.abc import Sequence

import msgspec

from textgen_runtime.worker.api.requests import ChatRequest, CompletionRequest, StreamOptions
from textgen_runtime.worker.decoding.generation import Piece, Task
from textgen_runtime.worker.decoding.sampling import Scored
from textgen_runtime.worker.text.tokenizer import Tokenizer

Json = dict[str, object]


class Reply:
    def __init__(self, request: ChatRequest | CompletionRequest, task: Task, tokenizer: Tokenizer, model: str) -> None:
        self._request = request
        self._task = task
        self._tokenizer = tokenizer
        self._options = request.stream_options or StreamOptions()
        self._generated = 0
        self._offset = 0
        chat = isinstance(request, ChatRequest)
        kind = ("chat.completion.chunk" if request.stream else "chat.completion") if chat else "text_completion"
        name = f"{'chatcmpl' if chat else 'cmpl'}-{secrets.token_hex(12)}"
        self._envelope = {"id": name, "object": kind, "created": int(time.time()), "model": model}

    def whole(self, piece: Piece) -> bytes:
        return msgspec.json.encode({**self._envelope, "choices": [self._choice(piece)], "usage": self._usage()})

    def events(self, piece: Piece) -> bytes:
        chunk = {**self._envelope, "choices": [self._choice(piece)]}
        if self._options.continuous_usage_stats:
            chunk["usage"] = self._usage()
        if not piece.finish:
            return event(chunk)
        usage = event({**self._envelope, "choices": [], "usage": self._usage()}) if self._options.include_usage else b""
        return event(chunk) + usage + b"data: [DONE]\n\n"

    def _usage(self) -> Json:
        prompt, generated = len(self._task.prompt), self._generated
        return {"prompt_tokens": prompt, "completion_tokens": generated, "total_tokens": prompt + generated}

    def _choice(self, piece: Piece) -> Json:
        request, first = self._request, self._generated == 0
        self._generated += len(piece.tokens)
        choice: Json = {"index": 0, "finish_reason": piece.finish, "logprobs": None}
        if piece.stop:
            choice["stop_reason"] = piece.stop
        if request.return_token_ids:
            choice["token_ids"] = [each.token for each in piece.tokens]
        if isinstance(request, ChatRequest):
            choice["delta" if request.stream else "message"] = _message(piece, first=first)
            if self._task.logprobs is not None:
                choice["logprobs"] = {"content": [self._chat_logprob(each) for each in piece.tokens]}
        else:
            choice["text"] = self._echo(request) + piece.text if first and request.echo else piece.text
            if self._task.logprobs is not None:
                choice["logprobs"] = self._completion_logprobs([*piece.prompt, *piece.tokens])
        return choice

    def _echo(self, request: CompletionRequest) -> str:
        return request.prompt if isinstance(request.prompt, str) else self._tokenizer.decode(request.prompt)

    def _chat_logprob(self, scored: Scored) -> Json:
        def entry(token: int, logprob: float | None) -> Json:
            return {"token": self._name(token), "logprob": logprob, "bytes": list(self._tokenizer.piece(token))}

        return {**entry(scored.token, scored.logprob), "top_logprobs": [entry(*each) for each in scored.top]}

    def _completion_logprobs(self, tokens: Sequence[Scored]) -> Json:
        names, offsets = [self._name(each.token) for each in tokens], []
        for name in names:
            offsets.append(self._offset)
            self._offset += len(name)
        return {
            "tokens": names,
            "token_logprobs": [each.logprob for each in tokens],
            "top_logprobs": [
                None
                if each.logprob is None
                else {self._name(token): logprob for token, logprob in (*each.top, (each.token, each.logprob))}
                for each in tokens
            ],
            "text_offset": offsets,
        }

    def _name(self, token: int) -> str:
        return self._tokenizer.piece(token).decode(errors="replace")


def event(value: object) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(value)


def _message(piece: Piece, *, first: bool) -> Json:
    message: Json = {"role": "assistant", "content": piece.text} if first else {"content": piece.text}
    if piece.reasoning:
        message["reasoning"] = piece.reasoning
    if piece.calls:
        message["tool_calls"] = [
            {
                "index": index,
                "id": f"call_{secrets.token_hex(12)}",
                "type": "function",
                "function": {"name": call.name, "arguments": bytes(call.arguments).decode()},
            }
            for index, call in enumerate(piece.calls)
        ]
    return message
