"""Files of labelled examples, and how right an answer to one is.

Each line is a JSON object. `prompt` is a request that does not state its constraint, and `restated` is the same request
with the constraint spelled out. The constraint is either `choice`, a list of strings, or `schema`, a JSON Schema.
`expected` is the right choice, or an object with the right value of each field.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from benchmarks.figures import BenchmarkError
from benchmarks.judging import reference

_Text = Annotated[str, msgspec.Meta(min_length=1)]


class Example(msgspec.Struct, frozen=True, kw_only=True):
    prompt: _Text
    restated: _Text
    choice: list[_Text] | None = None
    schema: dict[str, object] | None = None
    expected: str | dict[str, object]

    def __post_init__(self) -> None:
        if (self.choice is None) == (self.schema is None):
            raise ValueError("give either `choice` or `schema`")
        if self.choice is not None and self.expected not in self.choice:
            raise ValueError(f"`expected` is {self.expected!r}, and must be one of {self.choice}")
        if self.schema is not None:
            _check_extraction(self.schema, self.expected)

    def score(self, answer: str) -> float:
        """Returns 1 for the right choice, or the fraction of the expected fields that an extraction has right."""
        if isinstance(self.expected, str):
            return float(answer == self.expected)
        try:
            found = msgspec.json.decode(answer, type=dict[str, object])
        except msgspec.DecodeError:
            return 0
        right = [name in found and _same(found[name], value) for name, value in self.expected.items()]
        return sum(right) / len(right)


def read(files: Sequence[Path]) -> dict[str, dict[int, Example]]:
    """Returns each file's examples by line number, under the file's name without its suffix."""
    sets = {}
    for file in files:
        if file.stem in sets:
            raise BenchmarkError(f"two files of examples are named {file.stem!r}: rename {file}, or leave it out")
        sets[file.stem] = _read(file)
    return sets


def _read(file: Path) -> dict[int, Example]:
    try:
        lines = file.read_bytes().splitlines()
    except OSError as error:
        raise BenchmarkError(f"cannot read {file}: {error}") from None
    examples = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                examples[number] = msgspec.json.decode(line, type=Example)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BenchmarkError(f"{file}, line {number}: {error}") from None
    if not examples:
        raise BenchmarkError(f"{file} holds no example")
    return examples


def _check_extraction(schema: dict[str, object], expected: object) -> None:
    if not isinstance(expected, dict) or not expected:
        raise ValueError(f"`expected` is {expected!r}, and under a schema must be an object with at least one field")
    try:
        satisfied = reference(json.dumps(schema))(json.dumps(expected))
    except Exception as error:  # The reference raises many kinds of error for a malformed schema.
        raise ValueError(f"`schema` is not a usable JSON Schema: {error!r}") from None
    if not satisfied:
        raise ValueError(f"`expected` is {expected!r}, which does not satisfy `schema`")


def _same(found: object, expected: object) -> bool:
    """Strings are compared without their case and surrounding space, at any depth."""
    match found, expected:
        case str(one), str(other):
            return one.strip().casefold() == other.strip().casefold()
        case list(one), list(other):
            return len(one) == len(other) and all(map(_same, one, other))
        case dict(one), dict(other):
            return one.keys() == other.keys() and all(_same(one[name], other[name]) for name in one)
    return found == expected and isinstance(found, bool) == isinstance(expected, bool)
