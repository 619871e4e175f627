"""Constraints, enforced by llguidance.

A mask over the whole vocabulary is dear exactly where it forbids little, as inside a string. So a sequence may first
ask whether the token that it drew is allowed, which takes microseconds, and have the mask made only when it is not.
"""

import functools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from textgen_runtime.constraints import grammar
from textgen_runtime.constraints.types import ConstraintError
from textgen_runtime.worker.decoding import lark
from textgen_runtime.worker.decoding.sampling import Mask
from textgen_runtime.worker.text.tokenizer import Tokenizer

_CACHED = 32
_CONTROL = b"\xff"  # llguidance's mark on a token that no text spells
# Its defaults suit grammars with words for lexemes. These still end a runaway mask within seconds.
_LIMITS = LLParserLimits(
    max_items_in_row=200_000,
    step_max_items=20_000_000,
    initial_lexer_fuel=100_000_000,
    step_lexer_fuel=20_000_000,
    max_grammar_size=5_000_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)


class Guide:
    """One sequence's position in its grammar. Raises ConstraintError if the grammar proves too much for llguidance."""

    def __init__(self, matcher: LLMatcher, spelled: Mask) -> None:
        self._matcher = matcher
        self._spelled = spelled

    def fresh(self) -> "Guide":
        return Guide(self._matcher.deep_copy(), self._spelled)

    @property
    def complete(self) -> bool:
        """The text so far is a whole answer."""
        return self._matcher.is_accepting()

    @property
    def exhausted(self) -> bool:
        """The text so far is a whole answer, and nothing can follow."""
        return self._matcher.is_stopped()

    def allows(self, token: int) -> bool:
        return bool(self._spelled[token]) and self._matcher.validate_tokens([token]) == 1

    def mask(self) -> Mask:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=len(self._spelled), bitorder="little").view(np.bool_) & self._spelled

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise ConstraintError(f"the constraint is too complex to enforce: {_first_line(self._matcher)}")


class Guides:
    def __init__(self, tokenizer: Tokenizer, vocabulary: int, ends: Collection[int]) -> None:
        pieces = [tokenizer.piece(token) for token in range(vocabulary)]
        control = tokenizer.special.union(ends)
        self._spelled = np.array(
            [bool(piece) and piece[:1] != _CONTROL and token not in control for token, piece in enumerate(pieces)]
        )
        # It gets an end token of its own, past the model's: which tokens end a reply differs between requests.
        marked = [piece if spelled else _CONTROL + piece for piece, spelled in zip(pieces, self._spelled, strict=True)]
        wrapped = TokenizerWrapper(_Vocabulary([*marked, _CONTROL + b"<end>"], vocabulary))
        self._tokenizer = LLTokenizer(wrapped)
        self.compile = functools.lru_cache(_CACHED)(self._compile)

    def _compile(self, text: str) -> Guide:
        """GBNF or Lark. The result is shared, so decode under a `fresh` copy of it."""
        matcher = LLMatcher(self._tokenizer, lark.write(*grammar.parse(text).plain), log_level=0, limits=_LIMITS)
        if matcher.is_error():
            raise ConstraintError(f"the constraint is too large to enforce: {_first_line(matcher)}")
        return Guide(matcher, self._spelled)


@dataclass(frozen=True, slots=True)
class _Vocabulary:
    tokens: list[bytes]
    eos_token_id: int
    bos_token_id: None = None

    def __call__(self, text: bytes) -> list[int]:
        """llguidance tokenizes only the text that it forces, and our grammars have it force none."""
        return []


def _first_line(matcher: LLMatcher) -> str:
    return matcher.get_error().partition("\n")[0][:200]
