"""Which encoding a file is in. Where that is not certain, it asks rather than guesses."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from textgen_cli.console import UserError, say

_BLOCK = 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {b"PK\x03\x04": "a workbook or an archive", b"\xd0\xcf\x11\xe0": "a workbook", b"\x1f\x8b": "compressed"}

# GB2312's punctuation and its 3,755 commonest characters. Latin text read as GB18030 falls almost wholly outside.
_EVERYDAY_CHINESE = re.compile(rb"[\xa1\xa3\xb0-\xd7][\xa1-\xfe]")


def encoding_of(path: Path, given: str | None) -> str:
    """An encoding in which the whole file decodes."""
    with path.open("rb") as file:
        head = file.read(4096)
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise UserError(f"{path} is {kind}: save it as CSV or JSON Lines first")
    name = given or next((name for mark, name in _MARKS if head.startswith(mark)), None) or _unmarked_utf16(head)
    try:
        fault = _first_fault(path, name or "utf-8")
    except LookupError:
        raise UserError(f"--encoding: {given!r} is not an encoding; try utf-8, gb18030 or cp1252") from None
    if fault is None:
        return name or "utf-8"
    if name is None and _first_fault(path, "gb18030") is None and _reads_as_chinese(path):
        say(f"Reading {path} as GB18030. If it is not Chinese, pass --encoding.")
        return "gb18030"
    raise UserError(
        f"{path} is not {name or 'UTF-8'}: see line {fault}. Pass --encoding, such as cp1252 for Western European, "
        "gb18030, big5 or shift_jis"
    )


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    """With every line end as a line feed, so that a break inside a cell is the same from any system."""
    with path.open(encoding=encoding) as file:
        for line in file:
            yield line.removeprefix("\ufeff")  # on any line, since files get joined


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) <= len(head) // 32:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _first_fault(path: Path, encoding: str) -> int | None:
    "".encode(encoding)  # raises LookupError also for codecs that are not for text, such as hex
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    with path.open("rb") as file:
        try:
            while block := file.read(_BLOCK):
                line += decoder.decode(block).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            return line + error.object[: error.start].count(b"\n")
        except UnicodeError:
            return line
    return None


def _reads_as_chinese(path: Path) -> bool:
    everyday = foreign = 0
    for line in lines_of(path, "gb18030"):
        for character in re.findall(r"[^\x00-\x7f]", line):
            foreign += 1
            everyday += bool(_EVERYDAY_CHINESE.fullmatch(character.encode("gb18030")))
        if foreign > 10_000:
            break
    return everyday >= 2 and everyday >= 0.7 * foreign
