"""The model's tokenizer, from tokenizer.json or a lone tokenizer.model, with no framework imported.

The way back to text is one table of each token's bytes. Constraints are enforced on the same table, so the text that a
caller gets is exactly the text that the grammar saw.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import sentencepiece
import tokenizers

from textgen_runtime.worker.backend import StartError
from textgen_runtime.worker.text.folder import Folder

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
# Byte-level BPE spells a printable byte as itself, and the others, in order, from U+0100 on.
_BYTE_OF = dict(enumerate(sorted(set(range(0x100)).difference(_PRINTABLE)), 0x100))


class Encode(Protocol):
    def __call__(self, text: str, /, *, add_special_tokens: bool) -> list[int]: ...


@dataclass(frozen=True, slots=True)
class Tokenizer:
    encode: Encode
    pieces: Sequence[bytes]
    """By id. Empty for an id that the tokenizer does not use."""
    special: frozenset[int]
    """Control tokens, which are left out of a reply's text."""
    added: Mapping[str, int]
    """The tokens that always stand whole, special or not."""
    named: Mapping[str, str]
    """The spellings of `bos_token`, `eos_token` and the like, which chat templates use."""
    adds_space: bool
    """Whether encoding puts a space before the text, as SentencePiece does."""

    def piece(self, token: int) -> bytes:
        return self.pieces[token] if token < len(self.pieces) else b""  # a model's logits may be padded

    def decode(self, tokens: Iterable[int]) -> str:
        text = b"".join(map(self.piece, tokens)).decode(errors="replace")
        return text.removeprefix(" ") if self.adds_space else text


def load(folder: Folder) -> Tokenizer:
    for name, read in (("tokenizer.json", _from_json), ("tokenizer.model", _from_sentencepiece)):
        if (path := folder.path / name).is_file():
            try:
                return read(folder)
            except Exception as problem:  # the tokenizers library raises nothing narrower
                raise StartError(f"{path} cannot be read ({problem}): fetch the model again") from None
    raise StartError(
        f"{folder.path} has neither tokenizer.json nor tokenizer.model: add one, as `save_pretrained` writes it"
    )


def _from_json(folder: Folder) -> Tokenizer:
    inner = tokenizers.Tokenizer.from_file(str(folder.path / "tokenizer.json"))
    inner.no_padding()
    inner.no_truncation()
    for token, each in sorted(folder.tokenizer.added_tokens_decoder.items()):
        if inner.id_to_token(token) is None:  # some models list their turn markers only in tokenizer_config.json
            flags = {name: getattr(each, name) for name in ("special", "lstrip", "rstrip", "normalized")}
            inner.add_tokens([tokenizers.AddedToken(each.content, **flags)])

    def encode(text: str, *, add_special_tokens: bool) -> list[int]:
        # Unlike `encode`, this lets the decode loop run meanwhile.
        return list(inner.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids)

    spell = _byte_level if "ByteLevel" in repr(inner.decoder) else _sentencepiece
    added = inner.get_added_tokens_decoder()
    pieces = {token: spell(name) for name, token in inner.get_vocab(with_added_tokens=False).items()}
    pieces |= {token: each.content.encode() for token, each in added.items()}
    special = frozenset(token for token, each in added.items() if each.special)
    ids = {each.content: token for token, each in added.items()}
    return _assembled(encode, pieces, special, ids, folder.tokenizer.named_tokens())


def _from_sentencepiece(folder: Folder) -> Tokenizer:
    inner = sentencepiece.SentencePieceProcessor(model_file=str(folder.path / "tokenizer.model"))
    pieces = {token: _sentencepiece(inner.id_to_piece(token)) for token in range(inner.get_piece_size())}
    special = {token for token in pieces if inner.is_control(token) or inner.is_unknown(token)}
    added = {inner.id_to_piece(token): token for token in special}
    for token, each in folder.tokenizer.added_tokens_decoder.items():
        added[each.content], pieces[token] = token, each.content.encode()
        if each.special:
            special.add(token)
    whole = re.compile("(" + "|".join(map(re.escape, sorted(added, key=len, reverse=True))) + ")")
    opening = [inner.bos_id()] if folder.tokenizer.add_bos_token is not False and inner.bos_id() >= 0 else []

    def encode(text: str, *, add_special_tokens: bool) -> list[int]:
        tokens = [*opening] if add_special_tokens else []
        for part in filter(None, whole.split(text)):
            tokens += [added[part]] if part in added else inner.encode(part)
        return tokens

    own = {"bos_token": inner.bos_id(), "eos_token": inner.eos_id(), "unk_token": inner.unk_id()}
    named = {name: inner.id_to_piece(token) for name, token in own.items() if token >= 0}
    return _assembled(encode, pieces, frozenset(special), added, named | folder.tokenizer.named_tokens())


def _assembled(
    encode: Encode, pieces: dict[int, bytes], special: frozenset[int], added: dict[str, int], named: dict[str, str]
) -> Tokenizer:
    table = [pieces.get(token, b"") for token in range(max(pieces) + 1)]
    adds_space = b"".join(table[token] for token in encode("a", add_special_tokens=False)) == b" a"
    return Tokenizer(encode, table, special, added, named, adds_space)


def _byte_level(name: str) -> bytes:
    try:
        return name.translate(_BYTE_OF).encode("latin-1")
    except UnicodeEncodeError:  # a control token among the ordinary ones, as in DeepSeek's vocabulary
        return name.encode()


def _sentencepiece(name: str) -> bytes:
    return bytes.fromhex(name[3:5]) if re.fullmatch("<0x[0-9A-F]{2}>", name) else name.replace("▁", " ").encode()
