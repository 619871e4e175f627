"""What the front needs to know of the model. It asks the engine, since under --engine-url it has no files."""

import asyncio
import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from textgen_runtime.constraints.types import Lowered
from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.pod import ServerConfig
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.control_tokens import ControlTokens
from textgen_runtime.server.request import UNSET, Conversation, Message, Settings

T = TypeVar("T")

_NO_TEMPLATE = re.compile(r"must provide a chat template|chat_template is not set")
_MARKUP = re.compile(r"<\S+>|\[\S+\]")
_THINKING = {"<think>", "</think>"}  # templates look for these in earlier replies, and they open no turn


class WrongEngine(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Model:
    context_length: int | None
    has_chat_template: bool
    control_tokens: ControlTokens
    sampling: Settings
    """From generation_config.json, which SGLang's completions route would not apply."""
    bans_ngrams: bool = False
    """Whether its engine honours `no_repeat_ngram_size`."""
    vocabulary_size: int | None = None
    awaits_thinking: bool = False
    """Whether its engine holds a constraint back until `</think>`, even after a raw prompt."""


class _AddedToken(Struct):
    content: str
    special: bool = False


class _TokenizerFile(Struct):
    added_tokens: list[_AddedToken] = []  # tokenizer.json
    added_tokens_decoder: dict[str, _AddedToken] = {}  # tokenizer_config.json


class _ModelConfig(Struct):
    vocab_size: int | None = None
    text_config: "_ModelConfig | None" = None


class _GenerationConfig(Struct):
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None


async def discover(engine: Engine, config: ServerConfig) -> Model:
    cards = await engine.cards()
    if not cards:
        raise WrongEngine("the engine serves no model")
    card = next((card for card in cards if card.id in (config.served_name, config.model_id)), cards[0])
    if card.owned_by != engine.dialect.name:
        raise WrongEngine(f"the engine calls itself {card.owned_by!r}, but engine.name is {config.engine}")
    engine.model = card.id

    chats = await _has_chat_template(engine)
    added, sampling, vocabulary = await asyncio.to_thread(_read_files, config.weights_dir)
    listed = {token.content for token in added if token.special}
    used = await _template_tokens(engine) if chats else set()
    control_tokens = ControlTokens((listed | used) - _THINKING, complete=bool(listed))
    awaits_thinking = any(token.content in _THINKING for token in added) and not await _constrains_at_once(engine)
    bans_ngrams = engine.dialect.no_repeat_ngram_size
    return Model(card.max_model_len, chats, control_tokens, sampling, bans_ngrams, vocabulary, awaits_thinking)


async def _has_chat_template(engine: Engine) -> bool:
    try:
        await engine.generate(EngineCall(Conversation([Message("user", "Hi")]), Settings(max_tokens=1)))
    except ApiError as error:
        if _NO_TEMPLATE.search(error.message):
            return False
        raise
    return True


async def _constrains_at_once(engine: Engine) -> bool:
    """vLLM with a reasoning parser does not: it takes any raw prompt for the beginning of a thought."""
    reply = await engine.generate(EngineCall("Hi", Settings(max_tokens=1, temperature=0), Lowered('root ::= "~"')))
    return any("~" in (choice.text or "") for choice in reply.choices or ())


async def _template_tokens(engine: Engine) -> set[str]:
    """The tokens with which the template marks turns."""
    turns = [Message("user", "a"), Message("assistant", "a"), Message("user", "a")]
    ids: set[int] = set()
    for messages in (turns, [Message("system", "a"), *turns]):
        with contextlib.suppress(ApiError):  # some templates refuse a system message
            ids.update(await engine.tokenize(EngineCall(Conversation(messages))))
    return {text for token in ids if _MARKUP.fullmatch(text := (await engine.detokenize([token])).strip())}


def _read_files(folder: str | None) -> tuple[list[_AddedToken], Settings, int | None]:
    if folder is None:
        return [], UNSET, None
    tokens: list[_AddedToken] = []
    for name in ("tokenizer_config.json", "tokenizer.json"):
        listing = _read(Path(folder, name), _TokenizerFile)
        tokens += [*listing.added_tokens, *listing.added_tokens_decoder.values()]
    sampling = _read(Path(folder, "generation_config.json"), _GenerationConfig)
    config = _read(Path(folder, "config.json"), _ModelConfig)
    return tokens, Settings(**msgspec.structs.asdict(sampling)), (config.text_config or config).vocab_size


def _read(path: Path, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except (FileNotFoundError, msgspec.DecodeError):
        return shape()  # the engine has loaded this folder, so it does without the file too
