"""What a record of JSON Lines or Parquet asks: its template, its prompt, its conversation, or a request of its own."""

import re
from collections.abc import Mapping

import msgspec
from msgspec import Raw

from textgen_cli.batch.replies import PATHS
from textgen_cli.batch.rows import CHAT_ROUTE, Ask, Result
from textgen_cli.batch.template import Template
from textgen_cli.batch.values import Value, as_text
from textgen_cli.console import UserError, say

_REQUEST_FIELD = re.compile(
    r"guided_\w+|structured_outputs|response_format|json_schema|ebnf|tools|preset|temperature|max_\w*tokens"
    r"|system|stop|seed|top_p"
)


class Records:
    def __init__(self, name: str, columns: list[str], template: Template | None) -> None:
        self._template = template or Template("{prompt}")
        self._templated = template is not None
        self._bound = self._template.bind(columns) or {}
        if not self._bound and (self._templated or not {"messages", "body"} & set(columns)):
            raise UserError(
                f"{name} has no key {' and '.join(self._template.names)}; it has {', '.join(columns)[:300]}. "
                "Name its keys in --template, as in 'Review: {review}'"
            )
        if not self._templated and (unsent := ", ".join(filter(_REQUEST_FIELD.fullmatch, columns))):
            say(f"These keys are only copied to the output: {unsent}. To send them, use flags or OpenAI's format.")

    @property
    def in_template(self) -> list[str]:
        return list(self._bound.values())

    def ask(self, values: Mapping[str, Value], where: str) -> Ask | Result:
        if not self._templated:
            given = {name for name in ("prompt", "messages", "body") if as_text(values.get(name, ""))}
            if given == {"body"}:
                return _openai_request(values, where)
            if "messages" in given:
                return _conversation(values["messages"], where)
        if not self._bound:
            return Result.bad_row(f"{where} has no prompt, messages or body")
        return self._template.fill(values, self._bound, where)


def _conversation(messages: Value, where: str) -> Ask | Result:
    try:
        return Ask(CHAT_ROUTE, {"messages": msgspec.json.decode(as_text(messages), type=list[dict[str, Raw]])})
    except msgspec.DecodeError:
        return Result.bad_row(f"{where}: messages is not a list of objects")


def _openai_request(values: Mapping[str, Value], where: str) -> Ask | Result:
    path = as_text(values.get("url", CHAT_ROUTE))
    if path not in PATHS:
        return Result.bad_row(f"{where} has the url {path[:80]!r}: use one of {', '.join(PATHS)}")
    try:
        body = msgspec.json.decode(as_text(values["body"]), type=dict[str, Raw])
    except msgspec.DecodeError:
        return Result.bad_row(f"{where}: body is not an object")
    body.pop("stream_options", None)
    return Ask(path, {**body, "stream": False}, own_settings=True)
