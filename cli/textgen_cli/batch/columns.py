"""The output's columns: the input's, then the schema's fields, the scores, and the reply itself."""

from collections.abc import Iterable
from dataclasses import replace

from textgen_cli.batch.fields import Column, Kind, fields_of, values_in
from textgen_cli.batch.rows import Result, Row
from textgen_cli.batch.settings import Settings
from textgen_cli.batch.values import NULL, Value, from_python
from textgen_cli.console import say

_REPLY = ("text", "finish_reason", "error")


class Columns:
    """Where two would share a name, the reply's keeps it before a field, and a field before the input's."""

    def __init__(self, given: list[str], settings: Settings) -> None:
        self._fields = fields_of(settings.schema) if settings.schema else []
        self._scored = settings.scores
        self._choices = settings.choices
        scores = [Column(f"scores.{choice}", Kind.NUMBER) for choice in self._choices] or [Column("scores")]
        ours = [*(scores if self._scored else []), *(Column(name, Kind.TEXT) for name in _REPLY)]
        fields = _renamed([field.column for field in self._fields], ours, "answer_", "The schema's field")
        self.results = fields + ours
        inputs = _renamed([Column(name) for name in given], self.results, "input_", "The input's column")
        self.inputs = {name: column.name for name, column in zip(given, inputs, strict=True)}
        self.all = inputs + self.results

    def of_input(self, row: Row) -> list[Value]:
        return [row.values.get(name, NULL) for name in self.inputs]

    def of_result(self, result: Result) -> list[Value]:
        values = values_in("null" if result.error or not result.text else result.text, self._fields)
        if self._scored and self._choices:
            values += [from_python((result.scores or {}).get(choice)) for choice in self._choices]
        elif self._scored:
            values.append(from_python(result.scores))
        return values + [NULL if text is None else text for text in (result.text, result.finish_reason, result.error)]


def _renamed(columns: list[Column], fixed: Iterable[Column], prefix: str, what: str) -> list[Column]:
    taken = {column.name for column in fixed}
    wanted = {column.name for column in columns}
    renamed = []
    for column in columns:
        name = column.name
        while name in taken or (name != column.name and name in wanted):
            name = prefix + name
        if name != column.name:
            say(f"{what} {column.name} is {name} in the output.")
        taken.add(name)
        renamed.append(replace(column, name=name))
    return renamed
