"""Turns a reply's tokens into its reasoning, its text and its tool calls, as they come.

What has been given out is never taken back, so three things are held: the bytes of an unfinished character, an ending
that may turn out to begin a stop string or a tool call, and everything from the first tool call on.
"""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from textgen_runtime.worker.text.tokenizer import Tokenizer

THINKING_TAGS = ("<think>", "</think>")
_CALL, _CALL_END = "<tool_call>", "</tool_call>"


class ThinkingTokens(NamedTuple):
    open: int
    close: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    stops: Sequence[str] = ()
    keep_stop: bool = False
    tools: bool = False
    thinking: ThinkingTokens | None = None
    """Set where the reply may begin with reasoning."""
    prompt_opened_thinking: bool = False
    verbatim: bool = False
    """The text is under a constraint, so even the line breaks after the reasoning belong to it."""


class ToolCall(Struct):
    name: str
    arguments: Raw = Raw(b"{}")


class Reader:
    def __init__(self, tokenizer: Tokenizer, reading: Reading) -> None:
        self._tokenizer = tokenizer
        self._reading = reading
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._markers = [*reading.stops, *([_CALL] if reading.tools else [])]
        self._begun = False
        self._after_thinking = False
        self._reasoning = ""
        self._text = ""
        self.thinking = reading.prompt_opened_thinking
        self.stopped: str | None = None
        """The stop string that has ended the text."""

    @property
    def opener(self) -> int | None:
        """The token that would begin reasoning now."""
        tokens = self._reading.thinking
        return tokens.open if tokens and not self._begun and not self.thinking else None

    def feed(self, token: int, *, may_stop: bool = True) -> None:
        tokens, opens, piece = self._reading.thinking, token == self.opener, self._tokenizer.piece(token)
        self._begun = True
        if opens:
            self.thinking = True
        elif self.thinking and tokens and token == tokens.close:
            self._reasoning += self._decoder.decode(b"", final=True)
            self.thinking, self._after_thinking = False, not self._reading.verbatim
        elif token not in self._tokenizer.special or (self._reading.tools and piece.decode() in (_CALL, _CALL_END)):
            self._add(self._decoder.decode(piece), may_stop=may_stop)

    def take(self) -> tuple[str, str]:
        """The reasoning and the text that are new and certain."""
        held = self._held_from()
        taken = self._reasoning, self._text[:held]
        self._reasoning, self._text = "", self._text[held:]
        return taken

    def finish(self) -> tuple[str, str, list[ToolCall]]:
        """All that is left. The bytes of a character that the token limit cut are dropped."""
        before, marker, rest = self._text.partition(_CALL)
        if self._reading.tools and marker and (found := _calls(rest)):
            return self._reasoning, (before + found[0]).rstrip(), found[1]
        return self._reasoning, self._text, []

    def _add(self, new: str, *, may_stop: bool) -> None:
        if self.thinking:
            self._reasoning += new
            return
        if self._after_thinking:
            new = new.lstrip("\n")
            self._after_thinking = not new
        old, self._text = len(self._text), self._text + new
        ends = [
            (start + len(stop), start)
            for stop in (self._reading.stops if may_stop else ())
            if (start := self._text.find(stop, max(0, old - len(stop) + 1))) >= 0
        ]
        if ends:
            end, start = min(ends)
            self._text, self.stopped = self._text[: end if self._reading.keep_stop else start], self._text[start:end]

    def _held_from(self) -> int:
        text = self._text
        held = text.find(_CALL) if self._reading.tools and _CALL in text else len(text)
        for marker in self._markers:
            start = text.find(marker[0], max(0, len(text) - len(marker) + 1))
            while 0 <= start < held and not marker.startswith(text[start:]):
                start = text.find(marker[0], start + 1)
            if 0 <= start < held:
                held = start
        # The white space before a call is layout, and no part of the text.
        return len(text[:held].rstrip()) if self._reading.tools else held


def _calls(text: str) -> tuple[str, list[ToolCall]] | None:
    """From after the first opening tag: the text between the calls, and the calls. None if one is malformed."""
    between, calls = "", []
    while True:
        # A closing tag may also stand inside an argument, and the last one may be missing.
        end, call = -1, None
        while call is None and end < len(text):
            end = found if (found := text.find(_CALL_END, end + 1)) >= 0 else len(text)
            call = _call(text[:end])
        if call is None:
            return None
        calls.append(call)
        prose, marker, text = text[end + len(_CALL_END) :].partition(_CALL)
        between += prose if prose.strip() else ""
        if not marker:
            return between, calls


def _call(text: str) -> ToolCall | None:
    try:
        return msgspec.json.decode(text, type=ToolCall)
    except (msgspec.DecodeError, RecursionError):
        return None
