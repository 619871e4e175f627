"""Finds the calls in a reply to tools that the front described, as an engine's tool parser would.

The model is asked for `{"tool_calls": [...]}`, and decodes under a grammar from there on. Many write a call as they
were trained to instead. One in a tag counts anywhere. A bare or fenced one counts only if it opens the reply and names
an offered tool, since further on it may be an example in prose.
"""

import json
from collections.abc import Collection, Iterator

import msgspec
import regex
from msgspec import Raw, Struct

from textgen_runtime.server.request import Function


def _pattern(text: str) -> regex.Pattern[str]:
    """A space stands for some white space."""
    return regex.compile(text.replace(" ", r"\s{0,32}"))


_ANYWHERE = _pattern(r' (?:(?:```(?:json)? )?\{ "tool_calls"|<tool_call> [\[{])')
_AT_THE_START = _pattern(
    r' (?:```(?:json)? )?(?:\[ )?\{ (?:"type" : "function" , )?(?:"function" : \{ )?'
    r'"name" : "(?P<name>[^"]{1,256})" , "(?:arguments|parameters)"'
)
_NEXT_VALUE = regex.compile(r"(?s)(?:[\s,]|```(?:json)?|</?tool_call>)*+(?=[\[{])|.*?<tool_call>\s*")


class _Written(Struct):
    """A call in any of its spellings, or a list of calls."""

    tool_calls: "list[_Written] | None" = None
    function: "_Written | None" = None
    name: str = ""
    arguments: Raw = Raw()
    parameters: Raw = Raw(b"{}")


class CallReader:
    """Follows one reply."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._at_the_start = True
        self._held = ""
        self._calls: list[str] = []  # all that was written from the first call on

    def text(self, piece: str, *, last: bool) -> str:
        """Returns what this piece makes known to be text, and not the beginning of a call."""
        if self._calls:
            self._calls.append(piece)
            return ""
        text, self._held = self._held + piece, ""
        found = _AT_THE_START.match(text, partial=not last) if self._at_the_start else None
        if not (found and (found.partial or found["name"] in self._names)):
            self._at_the_start = False
            found = _ANYWHERE.search(text, partial=not last)
        if found is None:
            return text
        if found.partial:
            self._held = text[found.start() :]
        else:
            self._calls.append(text[found.start() :])
        return text[: found.start()]

    def calls(self) -> list[Function]:
        """Returns the calls, unchecked. What cannot be read comes back as a call with no name."""
        written, at = "".join(self._calls), 0
        found: list[Function] = []
        try:
            while before := _NEXT_VALUE.match(written, at):
                _, at = json.JSONDecoder().raw_decode(written, before.end())
                value = msgspec.json.decode(written[before.end() : at], type=_Written | list[_Written])
                found += _functions(value)
        except (ValueError, RecursionError):
            return [Function("", written)]
        return found


def _functions(value: _Written | list[_Written]) -> Iterator[Function]:
    if isinstance(value, list):
        for each in value or [_Written()]:
            yield from _functions(each)
    elif within := value.tool_calls or value.function:
        yield from _functions(within)
    else:
        yield Function(value.name, bytes(value.arguments or value.parameters).decode())
