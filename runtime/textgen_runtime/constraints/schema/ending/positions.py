"""The positions in an unfinished JSON text at which it might be cut.

A number, `true`, `false` and `null` are whole only once something follows them, and a key is never parted from its
value. Whether a string may end early is for its schema to say: here it is only kept from ending inside a number.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from textgen_runtime.constraints.types import UNSPACED_SCRIPTS, Loss

_TOKEN = re.compile(r'"(?P<body>(?:[^"\\]+|\\.)*+)(?P<closed>"?)|[][{},:]|[^][{},:"\s]+')
_CHARACTER = re.compile(r"\\u.{0,4}|\\.|[^\\]")
# It may still grow at the end of the text, so it takes a last separator along.
_NUMBER = re.compile(r"\d(?:[-.,:/ ]?\d)*[-.,:/ ]?")


class Position(NamedTuple):
    at: int
    loss: Loss
    in_string: int = 0
    """How many characters of a string come before it, if it is inside one."""


def cut_positions(text: str) -> Iterator[Position]:
    """Yields them in order, and stops at a key that is repeated in its object, which strict JSON refuses."""
    text = text.rstrip("\ufffd")  # an engine's spelling of a character whose last bytes were cut off
    containers: list[set[str] | None] = []  # an object's keys so far, or None for an array
    previous = ""
    for token in _TOKEN.finditer(text):
        mark, keys = token[0][0], containers[-1] if containers else None
        if mark == '"' and keys is not None and previous != ":":
            if not token["closed"] or (key := json.loads(token[0], strict=False)) in keys:
                return
            keys.add(key)
        elif mark == '"':
            yield from _in_string(token["body"], token.start("body"))
            if token["closed"]:
                yield Position(token.end(), Loss.LATER_VALUES)
        elif mark in "[{":
            containers.append(set() if mark == "{" else None)
            yield Position(token.end(), Loss.ALL_MEMBERS if mark == "{" else Loss.ALL_ITEMS)
        elif mark in "]}":
            del containers[-1:]
            yield Position(token.end(), Loss.LATER_VALUES)
        elif mark not in ",:" and token.end() < len(text):
            yield Position(token.end(), Loss.LATER_VALUES)
        previous = mark


def _in_string(body: str, start: int) -> Iterator[Position]:
    in_numbers = {at for number in _NUMBER.finditer(body) for at in _inside(number, len(body))}
    for character in _CHARACTER.finditer(body):
        at = character.start()
        if at and not body[at - 1].isspace() and at not in in_numbers:
            ends_word = character[0].isspace() or character[0] == "\\n" or body[at - 1] >= UNSPACED_SCRIPTS
            yield Position(start + at, Loss.LATER_VALUES if ends_word else Loss.PART_OF_A_WORD, in_string=at)


def _inside(number: re.Match[str], length: int) -> range:
    may_go_on = number.end() == length
    return range(number.start() + 1, number.end() if may_go_on or number[0][-1].isdigit() else number.end() - 1)
