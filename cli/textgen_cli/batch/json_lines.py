"""JSON Lines: of prompts, of conversations, of rows for a template, or in OpenAI's batch format."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Raw

from textgen_cli.batch.encoding import lines_of
from textgen_cli.batch.replies import PATHS
from textgen_cli.batch.rows import Ask, Result, Row, Value, as_text
from textgen_cli.batch.template import Template
from textgen_cli.console import UserError, say

_CHAT = "/v1/chat/completions"
_MAX_COLUMNS = 10_000
_REQUEST_FIELD = re.compile(
    r"guided_\w+|structured_outputs|response_format|json_schema|ebnf|tools|preset|temperature|max_\w*tokens"
)

_decode = msgspec.json.Decoder(dict[str, Raw] | str).decode


class JsonLines:
    def __init__(self, path: Path, encoding: str, template: Template | None) -> None:
        self._path, self._encoding = path, encoding
        self._template = template or Template("{prompt}")
        self._templated = template is not None
        columns: dict[str, None] = {}
        self.count = 0
        first_fault = None
        readable = False
        for line, text in self._lines():
            values, fault = _values(text, line)
            columns.update(dict.fromkeys(values))
            self.count += 1
            first_fault, readable = first_fault or fault, readable or not fault
            if len(columns) > _MAX_COLUMNS:
                raise UserError(f"{path} has more than {_MAX_COLUMNS} different keys: its rows should share their keys")
        self.columns = list(columns)
        if first_fault and not readable:
            raise UserError(f"{path} is not JSON Lines, which has one object on each line: {first_fault}")
        self._bound = self._template.bind(self.columns) or {}
        if self.count and not self._bound and (self._templated or not {"messages", "body"} & set(columns)):
            raise UserError(
                f"{path} has no key {' and '.join(self._template.names)}; it has {', '.join(columns)[:300]}. "
                "Name its keys in --template, as in 'Review: {review}'"
            )
        if not self._templated and (unsent := ", ".join(filter(_REQUEST_FIELD.fullmatch, columns))):
            say(f"These keys are only copied to the output: {unsent}. To send them, use --preset or OpenAI's format.")

    def __iter__(self) -> Iterator[Row]:
        for line, text in self._lines():
            values, fault = _values(text, line)
            yield Row(values, Result(error=fault) if fault else self._ask(values, line))

    def _lines(self) -> Iterator[tuple[int, str]]:
        return (
            (line, text.strip()) for line, text in enumerate(lines_of(self._path, self._encoding), 1) if text.strip()
        )

    def _ask(self, values: dict[str, Value], line: int) -> Ask | Result:
        if not self._templated and "body" in values and not values.keys() & {"prompt", "messages"}:
            return _openai_request(values, line)
        if not self._templated and "messages" in values:
            return Ask(_CHAT, {"messages": values["messages"]})
        if not self._bound:
            return Result(error=f"line {line} has no prompt, messages or body")
        return self._template.fill(values, self._bound, line)


def _values(text: str, line: int) -> tuple[dict[str, Value], str | None]:
    """A line that cannot be read is kept whole, under `input`."""
    try:
        found = _decode(text)
        if isinstance(found, str):
            return {"prompt": found}, None
        return {key: msgspec.json.decode(raw) if bytes(raw)[:1] == b'"' else raw for key, raw in found.items()}, None
    except (msgspec.DecodeError, RecursionError) as error:
        return {"input": text}, f"line {line} is not a JSON object or string: {error}"


def _openai_request(values: dict[str, Value], line: int) -> Ask | Result:
    path = as_text(values.get("url", _CHAT))
    if path not in PATHS:
        return Result(error=f"line {line} has the url {path[:80]!r}: use one of {', '.join(PATHS)}")
    try:
        body = msgspec.json.decode(as_text(values["body"]), type=dict[str, Raw])
    except msgspec.DecodeError:
        return Result(error=f"line {line}: body is not an object")
    if bytes(body.get("n", Raw(b"1"))) not in (b"1", b"null"):
        return Result(error=f"line {line} asks for several choices, and a row has room for one")
    return Ask(path, {**body, "stream": False})
