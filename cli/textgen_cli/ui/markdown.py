"""Text as Markdown that shows exactly that text.

Chainlit renders every reply as Markdown, with images that load. Escaping leaves bare addresses as links and loses
indentation, so text goes into a code fence that it cannot close, and the style sheet makes that look like prose.
"""

import contextlib
import re

import msgspec

from textgen_cli.endpoint import Reply

_BAR_LENGTH = 20


def verbatim(text: str, language: str = "") -> str:
    fence = "`" * (max(map(len, re.findall("```+", text)), default=2) + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def unfinished(text: str) -> str:
    return f"{verbatim(text)}\n\n{_caption(['unfinished'])}"


def finished(reply: Reply, caption: list[str], constraint: str | None) -> str:
    """A reply with its scores, and the line that says what was in force.

    Indented JSON is followed by the text as written, of which the style sheet shows only the button that copies it.
    """
    blocks, remarks = [verbatim(reply.text)], [*caption, *reply.remarks()]
    indented = _indented(reply.text) if constraint in (None, "json") else reply.text
    if indented != reply.text:
        blocks.insert(0, verbatim(indented, "json"))
        if constraint is None:  # A preset may hold a regex or a grammar, to which the spaces matter.
            remarks.append("shown indented, copied as written")
    if reply.scores:
        blocks.append(verbatim("\n".join(_score(*choice) for choice in reply.ranking()), "scores"))
    return "\n\n".join([*blocks, _caption(remarks)])


def _indented(text: str) -> str:
    """JSON that has an object in it is indented, with its keys and numbers as they were written."""
    if text.lstrip().startswith(("{", "[")) and "{" in text:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return msgspec.json.format(text, indent=2)
    return text


def _score(choice: str, probability: float) -> str:
    bar = "█" * round(min(probability, 1) * _BAR_LENGTH)
    return f"{probability:6.1%} {bar:░<{_BAR_LENGTH}} {' '.join(choice.splitlines())}"


def _caption(remarks: list[str]) -> str:
    escaped = re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " · ".join(remarks))
    return f"*{escaped}*" if remarks else ""
