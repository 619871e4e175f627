"""A file of text, in the encoding that its byte-order mark or its user names. Nothing is guessed."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import webencodings

from textgen_cli.console import UserError

_BLOCK = 2**16
_USUAL = "gb18030 for Chinese (cp950 if traditional), cp932 for Japanese, cp949 for Korean or cp1252 for Western files"


@dataclass(frozen=True, slots=True)
class TextFile:
    path: Path
    name: str
    """What messages call the file."""
    encoding: str | None

    def lines(self) -> Iterator[str]:
        """Yields each line with a line feed for its end, so that a break inside a cell is the same from any system."""
        begun: list[str] = []
        for block in self._blocks():
            *ended, rest = block.split("\n")
            for end in ended:
                yield "".join([*begun, end, "\n"]).removeprefix("\ufeff")  # on any line, since files get joined
                begun.clear()
            begun.append(rest)
        if last := "".join(begun):
            yield last.removeprefix("\ufeff")

    def _blocks(self) -> Iterator[str]:
        name = codec_name(self.encoding)
        newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
        with self.path.open("rb") as file:
            data = iter(partial(file.read, _BLOCK), b"")
            try:
                blocks, _ = webencodings.iter_decode(data, webencodings.Encoding(name, codecs.lookup(name)), "strict")
                for block in map(newlines.decode, blocks):
                    line += block.count("\n")
                    yield block
            except UnicodeError as error:
                line += error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
                cause = f"{self.name} is not {self.encoding or 'UTF-8'}: see line {line}"
                raise UserError(f"{cause}. Pass --encoding, such as {_USUAL}") from None
        yield newlines.decode("", final=True)


def codec_name(encoding: str | None) -> str:
    """Returns Python's own name for the value of --encoding, which is the same for all its spellings."""
    try:
        "".encode(encoding or "utf-8")  # This also refuses the codecs that are not for text, such as hex.
    except (LookupError, UnicodeError):
        raise UserError(f"--encoding: {encoding!r} is not an encoding; try {_USUAL}") from None
    return codecs.lookup(encoding or "utf-8").name
