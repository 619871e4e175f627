"""One attempt at one choice, as the engine is asked for it."""

import msgspec
from msgspec import Raw, Struct

from textgen_runtime.constraints.types import Lowered
from textgen_runtime.engines.dialect import Dialect
from textgen_runtime.server.engine.messages import AS_GIVEN, Layout, encodable, laid_out
from textgen_runtime.server.request import UNSET, Conversation, Prompt, Settings, has_images

_SENT_AS_NAMED = (
    "temperature",
    "top_p",
    "min_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "max_tokens",
    "stop",
)


class EngineCall(Struct, frozen=True):
    prompt: Prompt
    settings: Settings = UNSET
    lowered: Lowered | None = None
    template_fields: dict[str, object] = {}
    """Fields that shape the rendered prompt, such as `tools`, and so also count when it is measured."""
    extras: dict[str, Raw] = {}
    layout: Layout = AS_GIVEN

    @property
    def has_images(self) -> bool:
        return isinstance(self.prompt, Conversation) and has_images(self.prompt.messages)

    @property
    def path(self) -> bytes:
        return b"/v1/chat/completions" if isinstance(self.prompt, Conversation) else b"/v1/completions"

    def prompt_fields(self) -> dict[str, object]:
        if isinstance(self.prompt, Conversation):
            return {"messages": encodable(laid_out(self.prompt, self.layout)), **self.template_fields}
        return {"prompt": self.prompt}

    def encode(self, dialect: Dialect, model: str, stream_options: dict[str, bool] | None = None) -> bytes:
        # Ours come after the caller's extras, which therefore cannot replace any of them.
        body = {**self.extras, "model": model, **self.prompt_fields()}
        settings = self.settings
        for name in _SENT_AS_NAMED:
            if (value := getattr(settings, name)) is not None:
                body[name] = value
        if settings.top_k is not None:
            body["top_k"] = settings.top_k or -1  # SGLang refuses 0
        if settings.no_repeat_ngram_size is not None and dialect.no_repeat_ngram_size:
            body["no_repeat_ngram_size"] = settings.no_repeat_ngram_size
        if self.lowered:
            body.update(dialect.constraint_fields(self.lowered))
        if stream_options:
            body["stream"], body["stream_options"] = True, stream_options
        return msgspec.json.encode(body)
