"""The small JSON files of a model's folder, as far as the worker reads them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import msgspec
from msgspec import Struct

from textgen_runtime.worker.backend import StartError

T = TypeVar("T")


class AddedToken(Struct):
    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False


class NamedTemplate(Struct):
    name: str
    template: str


class TokenizerConfig(Struct):
    bos_token: AddedToken | str | None = None
    eos_token: AddedToken | str | None = None
    pad_token: AddedToken | str | None = None
    unk_token: AddedToken | str | None = None
    add_bos_token: bool | None = None
    added_tokens_decoder: dict[int, AddedToken] = {}
    chat_template: str | list[NamedTemplate] | None = None

    def named_tokens(self) -> dict[str, str]:
        found = {name: getattr(self, name) for name in ("bos_token", "eos_token", "pad_token", "unk_token")}
        return {name: token if isinstance(token, str) else token.content for name, token in found.items() if token}


class GenerationConfig(Struct):
    """Also reads config.json, where older models keep these."""

    eos_token_id: int | list[int] | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: int | None = None


@dataclass(frozen=True, slots=True)
class Folder:
    path: Path
    tokenizer: TokenizerConfig
    generation: GenerationConfig

    @classmethod
    def read(cls, path: Path) -> Self:
        if not (path / "config.json").is_file():
            raise StartError(f"{path} has no config.json: give the folder of a model")
        generation = path / "generation_config.json"
        return cls(
            path,
            read_json(path / "tokenizer_config.json", TokenizerConfig),
            read_json(generation if generation.exists() else path / "config.json", GenerationConfig),
        )


def read_json(path: Path, shape: type[T]) -> T:
    """A file that is absent reads as one that sets nothing."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except FileNotFoundError:
        return shape()
    except (OSError, msgspec.DecodeError) as problem:
        raise StartError(f"{path} cannot be read ({problem}): mend it, or fetch the model again") from None
