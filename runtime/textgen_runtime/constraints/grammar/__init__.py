"""Grammars in Lark or GBNF. Either means its context-free language, whatever a lexer would make of it."""

import re

from textgen_runtime.constraints.grammar import gbnf, lark
from textgen_runtime.constraints.language import Language
from textgen_runtime.constraints.language.cursor import Cursor

# The first definition decides: a Lark grammar may well hold "::=" in a string or a comment.
_GBNF = re.compile(r"""(?:\s++|#.*+|//.*+)*+[^:"'%]*+::=""")


def parse(text: str) -> Language:
    cursor = Cursor.over("grammar", text)
    cursor.take("\ufeff")
    return gbnf.read(cursor) if _GBNF.match(text, cursor.at) else lark.read(cursor)
