"""What a workbook's cell holds, as its author saw it."""

import datetime
import re

from msgspec import Raw
from openpyxl.styles.numbers import is_datetime

from textgen_cli.batch.values import Typed, Value, from_python

DIGITS = 15  # A spreadsheet keeps no more of a number.
_PADDED = re.compile(r"0[-0 ]*0")  # as for 007, or a postcode
# openpyxl has already undone the escape of a literal _x1024_, so only what must be escaped is taken for an escape.
_ESCAPE = re.compile(r"_(?-i:x)(00[01][0-9A-F]|005F|D[89A-F][0-9A-F]{2}|FFF[EF])_", re.IGNORECASE)
_PERCENT = re.compile(r"[#,0.]+ ?%")


def value_of(content: object, number_format: str) -> Value:
    match content:
        case str():
            return _text(content)
        case bool():
            return from_python(content)
        case int() | float():
            return _number(content, number_format)
        case datetime.datetime() if is_datetime(number_format.lower()) == "date" and content.time() == datetime.time():
            return Typed(content.date(), content.date().isoformat(), number_format)
        case datetime.date() | datetime.time():
            return Typed(content, content.isoformat(), number_format)
    return from_python(content)


def _text(stored: str) -> str:
    """A workbook spells a control character like _x000D_, and may spell an emoji as two such halves."""
    text, escapes = _ESCAPE.subn(lambda match: chr(int(match[1], 16)), stored)
    if escapes:
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _number(number: float, number_format: str) -> Value:
    text = str(number) if isinstance(number, int) else f"{number:.{DIGITS}g}"
    pattern = re.sub(r'[\\"]', "", number_format)
    if text.isdecimal() and _PADDED.fullmatch(pattern):
        return _padded(text, pattern)
    if _PERCENT.fullmatch(pattern):
        return Typed(number, f"{number * 100:.{DIGITS}g}%", number_format)
    if number_format == "General" and text[-1].isdecimal():
        return Raw(text.encode())
    return Typed(number, text, number_format)


def _padded(digits: str, pattern: str) -> str:
    places = pattern.count("0")
    surplus, placed = digits[:-places], iter(digits[-places:].zfill(places))
    return surplus + "".join(next(placed) if mark == "0" else mark for mark in pattern)
