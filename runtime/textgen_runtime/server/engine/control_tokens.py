"""Keeps a model's control tokens, when typed in a message, from opening a turn, and keeps them out of replies.

Engines render the chat template to text and then tokenize it, so they cannot tell a typed `<|im_start|>` from the
template's own. A zero-width space after the first character makes it ordinary text that reads the same.
"""

import re
from bisect import bisect_left
from collections.abc import Collection
from itertools import groupby
from typing import TypeVar

import msgspec

T = TypeVar("T")

_USUAL_SHAPE = r'<(?=[|｜][^\s<>|｜"\\]{1,60}[|｜]>)'
# Values are searched in their JSON form, which would hide some words and seem to hold others. No turn opens with one.
_NOT_A_MARKER = re.compile(r'[\s"\\]|^(?:[][{}:,\d.e+-]|true|false|null)+$')


class ControlTokens:
    def __init__(self, tokens: Collection[str], *, complete: bool) -> None:
        """If the list may not be complete, whatever has the usual shape of a control token counts as one."""
        words = sorted({token for token in tokens if len(token) > 1 and not _NOT_A_MARKER.search(token)})
        patterns = [f"{re.escape(first)}(?={_any_of(rests)})" for first, rests in _by_first_character(words)]
        self._words = words
        self._whole = re.compile(_any_of(words) if words else "(?!)")
        self._longest = max(map(len, words), default=0)
        if not complete:
            patterns.append(_USUAL_SHAPE)
        self._pattern = re.compile("|".join(patterns) or "(?!)")

    def defuse(self, value: T, shape: type[T]) -> T:
        """The value, with the control tokens in all its strings made harmless."""
        text = msgspec.json.encode(value).decode()
        if not self._pattern.search(text):
            return value
        return msgspec.json.decode(self._pattern.sub("\\g<0>\u200b", text), type=shape)

    def insertions(self, text: str) -> list[int]:
        """The positions in a text at which `defuse` puts a character."""
        return [found.end() for found in self._pattern.finditer(text)]

    def remove(self, text: str) -> tuple[str, str]:
        """The text without the listed tokens, split before an ending that more text could make into one."""
        text = self._whole.sub("", text)
        for start in range(max(0, len(text) - self._longest), len(text)):
            ending = text[start:]
            at = bisect_left(self._words, ending)
            if at < len(self._words) and self._words[at].startswith(ending):
                return text[:start], ending
        return text, ""


def _by_first_character(words: list[str]) -> list[tuple[str, list[str]]]:
    return [(first, [word[1:] for word in group]) for first, group in groupby(words, key=lambda word: word[0])]


def _any_of(words: list[str]) -> str:
    """A trie as a regex. Some models have thousands of control tokens, and `re` would try each at every `<`."""
    if "" in words:
        return ""
    return "(?:" + "|".join(re.escape(first) + _any_of(rests) for first, rests in _by_first_character(words)) + ")"
