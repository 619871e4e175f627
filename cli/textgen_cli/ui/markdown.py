"""Text as Markdown that shows exactly that text.

Chainlit renders every reply as Markdown, with images that load. Escaping leaves bare addresses as links and loses
indentation, so text goes into a code fence that it cannot close, and the style sheet makes that look like prose.
"""

import contextlib
import re

import msgspec


def unfinished(text: str) -> str:
    """With its fence open, so that more text can be appended."""
    return f"{_fence(text)}\n{text}"


def verbatim(text: str, language: str = "") -> str:
    fence = _fence(text)
    return f"{fence}{language}\n{text}\n{fence}"


def answer(text: str) -> str:
    """A JSON object or array is indented, with its keys and numbers as they were written."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return verbatim(msgspec.json.format(text, indent=2), "json")
    return verbatim(text)


def caption(remarks: list[str]) -> str:
    escaped = re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " · ".join(remarks))
    return f"\n\n*{escaped}*" if remarks else ""


def _fence(text: str) -> str:
    return "`" * (max(map(len, re.findall("```+", text)), default=2) + 1)
