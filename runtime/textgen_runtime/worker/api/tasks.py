"""From a request to a task for the decode loop. All that can be refused is refused here, before a reply begins."""

from dataclasses import fields

from textgen_runtime.constraints.types import ConstraintError
from textgen_runtime.http.errors import ApiError
from textgen_runtime.worker.api.requests import ChatRequest, CompletionRequest, Fields
from textgen_runtime.worker.api.text_side import TextSide, too_long
from textgen_runtime.worker.backend import Limits
from textgen_runtime.worker.decoding.generation import Task
from textgen_runtime.worker.decoding.guide import Guide, Guides
from textgen_runtime.worker.decoding.sampling import Sampling

_COMPLETION_TOKENS = 16  # OpenAI's default


class Tasks:
    def __init__(self, text_side: TextSide, limits: Limits) -> None:
        self._text_side = text_side
        self._limits = limits
        self._ends = frozenset(token for token in text_side.ends if 0 <= token < limits.vocabulary)
        self._guides = Guides(text_side.tokenizer, limits.vocabulary, self._ends)

    def of(self, request: ChatRequest | CompletionRequest, adapter: str | None = None) -> Task:
        prompt = self._text_side.prompt(request, self._limits.context)
        if not prompt:
            raise ApiError("invalid_request", "the prompt is empty", "prompt")
        self.check_ids("prompt", prompt)
        self.check_ids("logit_bias", list(request.logit_bias or ()))
        self.check_ids("stop_token_ids", request.stop_token_ids or [])
        if isinstance(request, ChatRequest):
            if request.top_logprobs and not request.logprobs:
                raise ApiError("invalid_request", "top_logprobs needs logprobs: true", "top_logprobs")
            logprobs, echo = (request.top_logprobs or 0) if request.logprobs else None, False
        else:
            logprobs, echo = request.logprobs, request.echo
        return Task(
            prompt=prompt,
            max_tokens=self._max_tokens(request, len(prompt)),
            min_tokens=request.min_tokens,
            ends=frozenset(request.stop_token_ids or ()).union(() if request.ignore_eos else self._ends),
            sampling=self._sampling(request),
            reading=self._text_side.reading(request, prompt),
            guide=self._guide(request),
            logprobs=logprobs,
            score_prompt=echo and logprobs is not None,
            stream=request.stream,
            adapter=adapter,
        )

    def check_ids(self, field: str, tokens: list[int]) -> None:
        if (highest := max(tokens, default=0)) >= (size := self._limits.vocabulary):
            raise ApiError("invalid_request", f"{field} holds the token {highest}, and the last is {size - 1}", field)

    def _max_tokens(self, request: Fields, used: int) -> int:
        context, limit = self._limits.context, request.max_tokens
        if used + (1 if limit is None else limit) > context:
            raise too_long(context, f"the prompt has {used}" + (f" and max_tokens is {limit}" if limit else ""))
        if limit is None:
            limit = min(context - used, _COMPLETION_TOKENS if isinstance(request, CompletionRequest) else context)
        if request.min_tokens > limit:
            raise ApiError("invalid_request", f"min_tokens exceeds the reply's limit of {limit}", "min_tokens")
        return limit

    def _sampling(self, request: Fields) -> Sampling:
        """The request's values, over those of generation_config.json."""
        chosen = {
            field.name: value
            for source in (self._text_side.folder.generation, request)
            for field in fields(Sampling)
            if (value := getattr(source, field.name, None)) is not None
        }
        return Sampling(**chosen)

    def _guide(self, request: Fields) -> Guide | None:
        if request.structured_outputs is None:
            return None
        for name in ("ignore_eos", "min_tokens"):
            if getattr(request, name):
                raise ApiError("unsupported_parameter", f"{name} cannot be combined with a constraint", name)
        try:
            return self._guides.compile(request.structured_outputs.grammar)
        except ConstraintError as problem:
            raise ApiError("invalid_constraint", str(problem), "structured_outputs") from None
