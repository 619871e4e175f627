"""Finds the calls in a reply to tools that the front described, as an engine's tool parser would.

The model is asked for `{"tool_calls": [...]}`, and decodes under a grammar from there on. Many write a call as they
were trained to instead: bare, in a list, in a fence or in a tag. Those count too if they name a tool that was offered.
"""

import json
from collections.abc import Collection

import regex

from textgen_runtime.server.request import Function

_SPACE = r"\s{0,32}"
_CALL = rf'\{{{_SPACE}"name"{_SPACE}:{_SPACE}"(?P<name>[^"]{{1,256}})"{_SPACE},{_SPACE}"(?:arguments|parameters)"'
_WRAPPER = rf"{_SPACE}(?:(?:```(?:json)?|<tool_call>){_SPACE})?"
_OPENING = regex.compile(rf'{_WRAPPER}(?:\{{{_SPACE}"tool_calls"|(?:\[{_SPACE})?{_CALL})')
_UP_TO_ARGUMENTS = regex.compile(rf"{_CALL}{_SPACE}:{_SPACE}")


class CallReader:
    """Follows one reply."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._held = ""
        self._calls: list[str] = []  # all that was written from the first call on

    def text(self, piece: str, *, last: bool) -> str:
        """Returns what this piece makes known to be text, and not the beginning of a call."""
        if self._calls:
            self._calls.append(piece)
            return ""
        text, self._held = self._held + piece, ""
        for found in _OPENING.finditer(text, partial=not last):
            if found.partial:
                self._held = text[found.start() :]
            elif found["name"] is None or found["name"] in self._names:
                self._calls.append(text[found.start() :])
            else:
                continue
            return text[: found.start()]
        return text

    def calls(self) -> list[Function]:
        """Returns the calls, unchecked. What cannot be read comes back as a call that will fail its check."""
        written, found, at = "".join(self._calls), [], 0
        while call := _UP_TO_ARGUMENTS.search(written, at):
            try:
                _, at = json.JSONDecoder().raw_decode(written, call.end())
            except (ValueError, RecursionError):
                at = len(written)
            found.append(Function(call["name"], written[call.end() : at]))
        return [Function("", written)] if written and not found else found
