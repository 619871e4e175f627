"""The sections of the spec that say how requests are answered: generation, guided, limits and warmup."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from textgen_crds.base import KEYED_BY_NAME, Model, cel, require_unique_names

Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-_.a-z0-9]*[a-z0-9])?$", max_length=63)]
Text = Annotated[str, Field(min_length=1)]

_ONE_CONSTRAINT = "set exactly one of choice, regex, jsonSchema and grammar"
_ONE_LIMIT = "maxTokens, maxCompletionTokens and maxNewTokens name one limit: set only one of them"


class PresetConstraint(Model):
    """What every finished reply must satisfy. Set exactly one field."""

    model_config = cel(
        {
            "[has(self.choice), has(self.regex), has(self.jsonSchema), has(self.grammar)].exists_one(given, given)": (
                _ONE_CONSTRAINT
            )
        }
    )

    choice: list[str] | None = Field(None, min_length=1)
    """The reply is one of these strings."""
    regex: Text | None = None
    """The whole reply matches this regular expression."""
    json_schema: Text | None = None
    """The reply is JSON that satisfies this JSON Schema. A string, because the API server sorts keys."""
    grammar: Text | None = None
    """The reply belongs to this Lark or GBNF grammar."""

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(form is not None for form in (self.choice, self.regex, self.json_schema, self.grammar)) != 1:
            raise ValueError(_ONE_CONSTRAINT)
        return self


class GenerationFields(Model):
    """Values for the requests that do not set them."""

    model_config = cel(
        {
            "[has(self.maxTokens), has(self.maxCompletionTokens), has(self.maxNewTokens)]"
            ".filter(given, given).size() < 2": _ONE_LIMIT
        }
    )

    system_prompt: Text | None = None
    """The system message of a conversation that has none."""
    constraint: PresetConstraint | None = None
    """What every finished reply must satisfy. Set exactly one field."""
    describe_constraint: bool | None = None
    """Whether the model is told the choices or the schema, if the conversation lacks them. Default: true."""
    allow_leading_space: bool | None = None
    """Whether the model may write a space before a constrained answer, which is then dropped. Default: true."""
    choice_scores: bool | None = None
    """Under a list of choices, score each whole choice and answer with the likeliest."""
    on_limit: Literal["cut", "finish"] | None = None
    """finish brings a JSON answer that would pass the token limit to a valid end within it. Default: cut."""
    temperature: float | None = Field(None, ge=0, le=2)
    """Randomness of sampling; 0 is greedy."""
    top_p: float | None = Field(None, gt=0, le=1)
    """Sample among the likeliest tokens that together have this probability."""
    top_k: int | None = Field(None, ge=-1)
    """Sample among this many likeliest tokens; 0 or -1 means all."""
    min_p: float | None = Field(None, ge=0, le=1)
    """Leave out tokens less likely than this fraction of the likeliest."""
    do_sample: bool | None = None
    """false is greedy, whatever the temperature."""
    seed: int | None = Field(None, ge=-(2**63), le=2**63 - 1)
    """Seed for sampling."""
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    """Above 0, discourages tokens that the reply already holds."""
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    """Above 0, discourages tokens by how often the reply holds them."""
    repetition_penalty: float | None = Field(None, gt=0, le=2)
    """Above 1, discourages tokens that the conversation already holds."""
    no_repeat_ngram_size: int | None = Field(None, ge=0, le=64)
    """No run of this many tokens occurs twice, the prompt included; 0 is off. Only transformers and mindformers."""
    max_tokens: int | None = Field(None, ge=1)
    """The most tokens in a reply."""
    max_completion_tokens: int | None = Field(None, ge=1)
    """Another name for maxTokens."""
    max_new_tokens: int | None = Field(None, ge=1)
    """Another name for maxTokens."""
    max_length: int | None = Field(None, ge=1)
    """The most tokens in prompt and reply together."""
    stop: list[Text] | None = Field(None, max_length=64)
    """Strings that end the reply."""
    enable_thinking: bool | None = None
    """Whether a reasoning model thinks before it answers."""
    truncation: Literal["auto", "disabled"] | None = None
    """auto drops the oldest turns of a conversation that does not fit the context."""
    stop_on_loop: bool | None = None
    """End a reply that keeps repeating itself."""

    @model_validator(mode="after")
    def _one_token_limit(self) -> Self:
        if sum(limit is not None for limit in (self.max_tokens, self.max_completion_tokens, self.max_new_tokens)) > 1:
            raise ValueError(_ONE_LIMIT)
        return self


class Preset(GenerationFields):
    """Generation fields under a name, for one use of the model."""

    name: Name
    """Chosen by the body field preset, the header X-TextGen-Preset, or the model name <model>@<preset>."""
    adapter: Name | None = None
    """One of spec.adapters, which then answers in place of the model."""


class Generation(Model):
    """A request wins over its preset, a preset over the defaults. Applied without a restart."""

    defaults: GenerationFields = GenerationFields()
    """Values for every request that does not set them."""
    presets: list[Preset] = Field([], max_length=64, json_schema_extra=KEYED_BY_NAME)
    """Named settings for different uses of the model."""

    _unique = field_validator("presets")(require_unique_names)


class Guided(Model):
    """What happens when a reply fails the check against its constraint. Applied without a restart."""

    max_attempts: int = Field(3, ge=1, le=10)
    """Attempts at each choice, the first included."""
    retry_temperature: float = Field(0.3, ge=0, le=2)
    """The lowest temperature of a retry, so that it can differ from a greedy first attempt."""


class KeyLimits(Model):
    """Limits of each API key, on each replica. Without keys, all callers count as one."""

    max_concurrency: int | None = Field(None, ge=1, le=65536)
    """Requests of one key that the engine works on at once. Further ones wait in the queue."""
    tokens_per_minute: int | None = Field(None, ge=1, le=2**40)
    """Prompt and completion tokens of one key, in all attempts. Past them, its requests get a 429."""


class Limits(Model):
    """Limits of each replica. Applied without a restart."""

    max_concurrency: int = Field(256, ge=1, le=65536)
    """Requests that the engine works on at once."""
    max_queue: int = Field(512, ge=0, le=65536)
    """Requests that wait for their turn. Further ones get a 429."""
    queue_timeout_seconds: int = Field(30, ge=1, le=86400)
    """How long a request waits for its turn before it gets a 429."""
    request_timeout_seconds: int = Field(570, ge=1, le=86400)
    """The deadline of a request, waiting and all attempts included."""
    max_body_bytes: int = Field(16 * 2**20, ge=1024, le=2**30)
    """The largest request body."""
    per_key: KeyLimits = KeyLimits()
    """Limits of each API key, on each replica. Without keys, all callers count as one."""


class Probe(Model):
    """A prompt that the model must answer, greedily, before it gets traffic."""

    name: Name
    """Names the probe in status."""
    prompt: Text
    """Sent as one user message."""
    preset: Name | None = None
    """The preset to send it with."""
    expect_regex: Text | None = None
    """A Python regular expression that must be found somewhere in the reply."""

    @field_validator("expect_regex")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return pattern


class Warmup(Model):
    """What a pod generates before it turns ready. A change replaces the pods."""

    builtin: bool = True
    """Run plain, streamed and batched requests, each kind of constraint and each preset. If false, one request."""
    probes: list[Probe] = Field([], max_length=32, json_schema_extra=KEYED_BY_NAME)
    """Your own checks of the model."""
    timeout_seconds: int = Field(600, ge=1, le=86400)
    """How long warmup may take once the engine answers."""

    _unique = field_validator("probes")(require_unique_names)
