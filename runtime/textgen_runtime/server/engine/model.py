"""What the front needs to know of the model. It asks the engine, since under --engine-url it has no files."""

import asyncio
import contextlib
import re
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from textgen_runtime.constraints.types import Lowered
from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.pod import ServerConfig
from textgen_runtime.server.engine import template
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.engine.control_tokens import ControlTokens
from textgen_runtime.server.engine.template import NOTHING, Takes
from textgen_runtime.server.engine.wire import Chunk
from textgen_runtime.server.request import ONE_TOKEN, UNSET, Conversation, Message, Settings

T = TypeVar("T")

_NO_TEMPLATE = re.compile(r"must provide a chat template|chat_template is not set")
_MARKUP = re.compile(r"<\S+>|\[\S+\]")
_KEPT_BY_SGLANG = 16  # tokens at most, by which its longest prompt falls short of its context in any case
THINKING_OPENS, THINKING_ENDS = "<think>", "</think>"
_THINKING = {THINKING_OPENS, THINKING_ENDS}  # templates look for these in earlier replies, and they open no turn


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
    thinks: bool = False
    """Whether it has tokens for thinking."""
    template_tokens: int = 0
    """The length of its shortest conversation, with any system prompt that the template adds."""
    opens_with_space: bool = False
    """Whether it begins its turn with a space."""
    end_of_turn: int | None = None
    line_break: list[int] = field(default_factory=list)
    """The tokens of a text that is one line break."""
    template: Takes = NOTHING
    """What its chat template takes, and shows to the model."""
    parses_calls: bool = False
    """Whether its engine finds calls in a reply."""
    takes_images: bool | None = None
    """None leaves it to the engine to refuse them."""
    most_stops: int = 0
    """How many stop strings its engine takes."""

    def require_known_ids(self, ids: list[int], param: str, remedy: str) -> None:
        """SGLang does not check this, and an index past the embeddings is a fatal error on the device."""
        if self.vocabulary_size and (highest := max(ids)) >= self.vocabulary_size:
            cause = f"{param} has the token id {highest}, and this model's ids end at {self.vocabulary_size - 1}"
            raise ApiError("invalid_request", f"{cause}: {remedy}", param)

    def require_room(self, ids: list[int], param: str) -> None:
        """The engine would refuse them too, but until then they would hold many times the memory of their text."""
        if self.context_length and len(ids) >= self.context_length:
            cause = f"the prompt has {len(ids)} tokens, and the model's context is {self.context_length}"
            raise ApiError("context_length_exceeded", cause, param)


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

    added, sampling, vocabulary = await asyncio.to_thread(_read_files, config.weights_dir)
    if config.task != "generate":
        return Model(card.max_model_len, False, ControlTokens((), complete=True), UNSET, vocabulary_size=vocabulary)

    greeting = await _greeting(engine)
    takes = await template.examine(engine) if greeting else NOTHING
    listed = {token.content for token in added if token.special}
    markers = await _turn_markers(engine) if greeting else {}
    thinks = any(token.content in _THINKING for token in added)
    said = greeting.choices[0].message if greeting and greeting.choices else None
    settings = await engine.settings()
    has_parser = config.tool_parser is not False and settings.tool_call_parser is not None
    return Model(
        context_length=_context_length(card.max_model_len, settings.max_req_input_len),
        has_chat_template=greeting is not None,
        control_tokens=ControlTokens(listed.union(markers.values()) - _THINKING, complete=bool(listed)),
        sampling=sampling,
        bans_ngrams=engine.dialect.no_repeat_ngram_size,
        vocabulary_size=vocabulary,
        awaits_thinking=thinks and not await _constrains_at_once(engine),
        thinks=thinks,
        template_tokens=greeting.usage.prompt_tokens if greeting and greeting.usage else 0,
        opens_with_space=bool(said and said.content and said.content.startswith(" ")),
        end_of_turn=await _end_of_turn(engine, markers) if markers else None,
        line_break=await engine.tokenize_text("\n"),
        template=takes,
        parses_calls=has_parser and Takes.TOOLS in takes and await template.accepts_auto(engine),
        takes_images=config.images,
        most_stops=engine.dialect.most_stops_if_ours if config.engine_is_ours else engine.dialect.most_stops,
    )


def _context_length(stated: int | None, longest_prompt: int | None) -> int | None:
    """SGLang states the model's context even where its cache is shorter."""
    return longest_prompt if stated and longest_prompt and longest_prompt + _KEPT_BY_SGLANG < stated else stated


async def _greeting(engine: Engine) -> Chunk | None:
    """The first token of the model's answer to a greeting. None if it has no chat template."""
    call = EngineCall(Conversation([Message("user", "Hi")]), ONE_TOKEN)
    try:
        return await engine.generate(call)
    except ApiError as error:
        if _NO_TEMPLATE.search(error.message):
            return None
        raise


async def _constrains_at_once(engine: Engine) -> bool:
    """vLLM with a reasoning parser does not: it takes any raw prompt for the beginning of a thought."""
    reply = await engine.generate(EngineCall("Hi", ONE_TOKEN, Lowered('root ::= "~"')))
    return any("~" in (choice.text or "") for choice in reply.choices or ())


async def _turn_markers(engine: Engine) -> dict[int, str]:
    """The tokens with which the template marks turns."""
    turns = _three_turns("a")
    ids: set[int] = set()
    for messages in (turns, [Message("system", "a"), *turns]):
        with contextlib.suppress(ApiError):  # some templates refuse a system message
            ids.update(await engine.tokenize(EngineCall(Conversation(messages))))
    return {token: text for token in ids if _MARKUP.fullmatch(text := (await engine.detokenize([token])).strip())}


async def _end_of_turn(engine: Engine, markers: dict[int, str]) -> int | None:
    """The first marker after an answer, which is where two conversations that differ in their answers part."""
    one, other = [await engine.tokenize(EngineCall(Conversation(_three_turns(answer)))) for answer in "ab"]
    after = dropwhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return next((token for token, _ in after if token in markers), None)


def _three_turns(answer: str) -> list[Message]:
    return [Message("user", "a"), Message("assistant", answer), Message("user", "a")]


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
