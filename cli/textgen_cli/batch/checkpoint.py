"""What is stored beside an output: how much of it counts, what it was made from, and its totals."""

from typing import Literal

from msgspec import Struct, field

from textgen_cli.batch.replies import SHORTENED
from textgen_cli.batch.rows import Result
from textgen_cli.batch.text_file import codec_name

LIMITS = ("--max-tokens", "--on-limit")
"""The settings that may change when failed rows are sent again."""
# Version 1 left `encoding` empty for a file in one of these, which now has to be named.
_ONCE_UNNAMED = ("gb18030", "gbk", "gb2312", "utf-16-le", "utf-16-be", "utf-32")


class Fingerprint(Struct, frozen=True, omit_defaults=True):
    """All that decides what the rows are. The input and the constraint are digests."""

    input: str
    template: str | None
    preset: str | None
    encoding: str | None
    sheet: str | None = None
    model: str | None = None
    constraint: str | None = None
    system: str | None = None
    temperature: float | None = None
    scores: bool = False
    format: str | None = None
    max_tokens: int | None = None
    on_limit: str | None = None


class Tally(Struct):
    """The totals for the summary. Tokens include those of failed rows that were sent again."""

    causes: dict[str, int] = {}
    shortened: int = 0
    at_limit: int = 0
    """The replies with no constraint that ran into the token limit, which are no failures."""
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def add(self, result: Result) -> None:
        if result.cause:
            self.causes[result.cause] = self.causes.get(result.cause, 0) + 1
        else:
            self.shortened += result.finish_reason == SHORTENED
            self.at_limit += result.finish_reason == "length"
        self.prompt_tokens += result.prompt_tokens
        self.completion_tokens += result.completion_tokens


class Checkpoint(Struct):
    version: Literal[1, 2]
    fingerprint: Fingerprint
    retrying: bool = False
    closed: bool = False
    """The run ended in order, so any bytes past `size` are someone else's."""
    rows: int = 0
    failed: int = 0
    size: int = 0
    crc32: int = 0
    tally: Tally = field(default_factory=Tally)
    untallied: int = 0
    """The rows that were written under version 1, which kept no totals."""
    retry_rows: int | None = None
    """How many rows the output had when the retry began. Version 1 retried only a whole output."""
    exports: list[str] = []
    """The digests of the workbook or Parquet file that the batch wrote: two while one replaces the other."""
    delivered: bool = False
    """That file, or standard output, has been given every row that is recorded here."""

    def changes(self, now: Fingerprint) -> list[str]:
        """Names the settings that differ from those that the output was begun with."""
        then = self.fingerprint
        encodings = codec_name(then.encoding), codec_name(now.encoding)
        named_since = self.version == 1 and then.encoding is None and encodings[1] in _ONCE_UNNAMED
        differs = {
            "the input": then.input != now.input,
            "the template": then.template != now.template,
            "the preset": then.preset != now.preset,
            "the encoding": encodings[0] != encodings[1] and not named_since,
            "the sheet": then.sheet != now.sheet,
            "the model": bool(then.model and now.model and then.model != now.model),
            "the constraint": then.constraint != now.constraint,
            "--system": then.system != now.system,
            "--temperature": then.temperature != now.temperature,
            "--scores": then.scores != now.scores,
            "--format": then.format != now.format,
            "--max-tokens": then.max_tokens != now.max_tokens,
            "--on-limit": then.on_limit != now.on_limit,
        }
        return [name for name, changed in differs.items() if changed]
