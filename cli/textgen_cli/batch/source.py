"""Opens the input as whichever kind it is."""

from pathlib import Path

from textgen_cli.batch.encoding import encoding_of, lines_of
from textgen_cli.batch.json_lines import JsonLines
from textgen_cli.batch.rows import Source
from textgen_cli.batch.table import Table
from textgen_cli.batch.template import Template
from textgen_cli.console import UserError

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def open_source(path: Path, template: str | None, encoding: str | None) -> Source:
    if not path.is_file():
        cause = "is not a plain file, which a batch needs in order to resume" if path.exists() else "does not exist"
        raise UserError(f"{path} {cause}")
    encoding = encoding_of(path, encoding)
    given = None if template is None else Template(template)
    first = next((line.lstrip() for line in lines_of(path, encoding) if line.strip()), "")
    source: Source
    if first.strip() == "[":
        raise UserError(f"{path} is one JSON array: put each row on a line of its own, as `jq -c '.[]'` does")
    if path.suffix.lower() in _JSON_SUFFIXES or first.startswith('{"'):
        source = JsonLines(path, encoding, given)
    else:
        source = Table(path, encoding, given or Template("{prompt}"))
    if not source.count:
        raise UserError(f"{path} has no rows")
    return source
