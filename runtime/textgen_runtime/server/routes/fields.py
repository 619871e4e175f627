"""The fields that all generation routes share, and the Request that they make."""

from operator import attrgetter
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.request import Conversation, Prompt, Request, Settings, Tools
from textgen_runtime.server.routes import extras, spellings
from textgen_runtime.server.routes.body import NULL, OPTIONAL, read_any
from textgen_runtime.server.routes.refusals import unsupported

_MAX_CHOICES = 128
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_new_tokens", "max_output_tokens")
_token_limits_of = attrgetter(*_TOKEN_LIMITS)
# Engines spread the variables into the call that renders the template, and these names are that call's own.
_NOT_TEMPLATE_VARIABLES = frozenset({"chat_template", "continue_final_message", "conversation", "messages", "tokenize"})

Count = Annotated[int, Meta(ge=1, lt=2**31)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Seed = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Stop = Annotated[str, Meta(min_length=1, max_length=1024)]
Stops = Annotated[list[Stop], Meta(max_length=64)]
TokenId = Annotated[int, Meta(ge=0, lt=2**31)]


class StreamOptions(Struct):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class ReasoningOptions(Struct):
    effort: str | float | None = None
    enabled: bool | None = None  # SGLang's
    experimental: Raw = OPTIONAL


class GenerationFields(spellings.ConstraintFields, kw_only=True):
    model: str | None = None
    preset: str | None = None
    stream: bool | None = None
    n: Annotated[int, Meta(ge=1, le=_MAX_CHOICES)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    do_sample: bool | None = None
    seed: Seed | None = None
    sampling_seed: Seed | None = None  # SGLang's name
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Meta(gt=0, le=2)] | None = None
    no_repeat_ngram_size: Annotated[int, Meta(ge=0, le=64)] | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    max_new_tokens: Count | None = None
    max_output_tokens: Count | None = None
    max_length: Count | None = None
    stop: Stop | Stops | None = None
    stop_sequences: Stops | None = None  # Anthropic's name
    enable_thinking: bool | None = None
    reasoning: ReasoningOptions | None = None
    reasoning_effort: str | float | None = None
    truncation: Literal["auto", "disabled"] | None = None
    stop_on_loop: bool | None = None
    describe_constraint: bool | None = None
    allow_leading_space: bool | None = None
    choice_scores: bool | None = None
    on_limit: Literal["cut", "finish"] | None = None
    chat_template_kwargs: Raw = OPTIONAL
    documents: Raw = OPTIONAL

    def request(
        self,
        prompts: list[Prompt],
        unknown: dict[str, Raw],
        *,
        own: dict[str, object] | None = None,
        tools: Tools | None = None,
        text_format: spellings.ResponseFormat | None = None,
        format_field: str = "text.format",
        running_usage: bool = False,
        default_max_tokens: int | None = None,
    ) -> Request:
        """`own` are fields that the route has read itself, and wants the engine to get.

        `text_format` is a response format from the route's own place for one, `format_field`.
        """
        if len(prompts) * (self.n or 1) > _MAX_CHOICES:
            raise ApiError("invalid_request", f"a request can ask for at most {_MAX_CHOICES} choices in all", "n")
        if not isinstance(prompts[0], Conversation):
            self._refuse_chat_fields()
        spelled = [*self.spelled(), *(spellings.in_format(text_format, format_field) if text_format else ())]
        field, constraint = spellings.only(spelled) or (None, None)
        form = text_format or self.response_format
        passed = extras.screen(unknown) if unknown else {}
        if (effort := self._effort()) is not None:
            own = {**(own or {}), "reasoning_effort": effort}
        if own:
            passed.update({name: Raw(msgspec.json.encode(value)) for name, value in own.items() if value is not None})
        settings = Settings(
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            min_p=self.min_p,
            do_sample=self.do_sample,
            seed=self.sampling_seed if self.seed is None else self.seed,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty,
            no_repeat_ngram_size=self.no_repeat_ngram_size,
            max_tokens=self._token_limit(),
            max_length=self.max_length,
            stop=self._stops(),
            enable_thinking=self._thinks(effort),
            truncation=self.truncation,
            stop_on_loop=self.stop_on_loop,
            constraint=constraint,
            describe_constraint=self.describe_constraint,
            allow_leading_space=self.allow_leading_space,
            choice_scores=self.choice_scores,
            on_limit=self.on_limit,
        )
        return Request(
            prompts=prompts,
            settings=settings,
            model=self.model,
            preset=self.preset,
            n=self.n or 1,
            stream=bool(self.stream),
            running_usage=running_usage and bool(self.stream),
            tools=tools,
            default_max_tokens=default_max_tokens,
            constraint_field=field,
            purpose=form.purpose if form else "",
            template_kwargs=template_kwargs(self.chat_template_kwargs),
            template_fields={} if self.documents == NULL else {"documents": read_any(self.documents, "documents")},
            extras=passed,
        )

    def refuse_several(self) -> None:
        if (self.n or 1) > 1:
            raise ApiError("unsupported_parameter", "this route returns one choice: use /v1/chat/completions", "n")

    def _stops(self) -> list[str] | None:
        if self.stop and self.stop_sequences:
            raise ApiError("invalid_request", "send one of stop and stop_sequences", "stop_sequences")
        if self.stop_sequences is not None and not self.stop:
            return self.stop_sequences
        return [self.stop] if isinstance(self.stop, str) else self.stop

    def _effort(self) -> str | float | None:
        if self.reasoning and self.reasoning.experimental != NULL:
            raise unsupported("reasoning.experimental", "set reasoning.effort")
        return self.reasoning.effort if self.reasoning and self.reasoning.effort is not None else self.reasoning_effort

    def _thinks(self, effort: str | float | None) -> bool | None:
        """An effort also switches thinking on or off, which not every engine does by itself."""
        if self.enable_thinking is not None:
            return self.enable_thinking
        if effort is not None:
            return effort != "none"
        return self.reasoning.enabled if self.reasoning else None

    def _token_limit(self) -> int | None:
        limits: dict[int | None, str] = dict(zip(_token_limits_of(self), _TOKEN_LIMITS, strict=True))
        limits.pop(None, None)
        if len(limits) > 1:
            first, second, *_ = limits.values()
            raise ApiError("invalid_request", f"{first} and {second} name one limit, and differ: send one", second)
        return next(iter(limits), None)

    def _refuse_chat_fields(self) -> None:
        asked = {
            "truncation": self.truncation == "auto",
            "enable_thinking": self.enable_thinking is not None,
            "reasoning_effort": self.reasoning_effort is not None,
            "reasoning": self.reasoning is not None,
            "chat_template_kwargs": self.chat_template_kwargs != NULL,
            "documents": self.documents != NULL,
        }
        if name := next(filter(asked.get, asked), None):
            raise ApiError("unsupported_parameter", f"{name} needs a conversation, and this is a raw prompt", name)


def template_kwargs(raw: Raw) -> dict[str, object]:
    if raw == NULL:
        return {}
    field = "chat_template_kwargs"
    variables = read_any(raw, field)
    if not isinstance(variables, dict):
        raise ApiError("invalid_request", f"{field}: expected an object", field)
    if reserved := _NOT_TEMPLATE_VARIABLES.intersection(variables):
        name = min(reserved)
        raise ApiError("unsupported_parameter", f"{field}.{name} is not a template variable", f"{field}.{name}")
    return variables
