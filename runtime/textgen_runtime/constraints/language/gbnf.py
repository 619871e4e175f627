"""Writes a tree as GBNF, in the part of that notation that every xgrammar, and llguidance, read alike."""

from collections.abc import Iterator

from textgen_runtime.constraints.language.charset import ASCII, Chars, Range
from textgen_runtime.constraints.language.expression import Alt, Expr, Look, Ref, Repeat, Rules, Seq, Text, reachable

_QUANTIFIERS = {(0, None): "*", (1, None): "+", (0, 1): "?"}

# Beyond ASCII every character stands as itself: llguidance misreads \u escapes that begin with a zero. xgrammar's \x
# takes all the hex digits that follow, so in a string the quotes close after it.
_IN_STRING = {
    **{code: f'\\x{code:02x}" "' for code in (*range(0x20), 0x7F)},
    **str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': r"\"", "\\": r"\\"}),
}
_IN_CLASS = {
    # llguidance hands a class to Rust's regex syntax, where && and ~~ are operators.
    **{code: f"\\x{code:02x}" for code in (*range(0x20), 0x7F, *b"-^[]\\/&~")},
    **str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t"}),
}


def write(start: Expr, rules: Rules, hints: Rules | None = None) -> str:
    """GBNF for a satisfiable tree that has no lookarounds. Rules may have any names: they are numbered here.

    `hints` tell xgrammar what follows some of the rules, in terms of others that are in use.
    """
    used = reachable(start, rules)
    names = {name: f"r{number}" for number, name in enumerate(used, 1)}
    # This first line is how vLLM tells GBNF from Lark. It also lets llguidance, which never makes one lexeme of
    # `root`, make one of r0: ten thousand choices load no other way.
    lines = ["root ::= r0", f"r0 ::= {_options(start, names)}"]
    for name, body in used.items():
        hint = f" (= {_item(hints[name], names)})" if hints and name in hints else ""
        lines.append(f"{names[name]} ::= {_options(body, names)}{hint}")
    return "\n".join(lines) + "\n"


def _options(expr: Expr, names: dict[str, str]) -> str:
    return " | ".join([_item(option, names) for option in (expr.options if isinstance(expr, Alt) else (expr,))])


def _item(expr: Expr, names: dict[str, str]) -> str:
    match expr:
        case Text(text):
            return f'"{text.translate(_IN_STRING)}"'
        case Chars(((low, high),)) if low == high:
            return _item(Text(chr(low)), names)
        case Chars():
            return _class(expr)
        case Ref(name):
            return names[name]
        case Seq(items):
            return " ".join([_item(item, names) for item in items])
        case Alt():
            return f"({_options(expr, names)})"
        case Repeat(body, least, most):
            operand = _item(body, names)
            if isinstance(body, Repeat):
                operand += ' ""'  # llguidance drops the parentheses around a lone item, and then reads a*? as an error
            if isinstance(body, Repeat | Seq) or operand.endswith('"'):
                operand = f"({operand})"
            bounds = f"{{{least}}}" if least == most else f"{{{least},{most or ''}}}"
            return operand + _QUANTIFIERS.get((least, most), bounds)
        case Look():
            raise ValueError("GBNF has no lookarounds: lower the tree before writing it")


def _class(chars: Chars) -> str:
    # xgrammar 0.2.0 drops whatever is not ASCII from a negated class.
    excluded = ~chars
    negated = bool(excluded) and excluded.ranges[-1][1] in ASCII
    written = "[^" if negated else "["
    for span in (excluded if negated else chars).ranges:
        for low, high in _aligned(*span):
            first, last = (chr(code).translate(_IN_CLASS) for code in (low, high))
            if written[-4:-2] == "\\x" and first in "0123456789abcdefABCDEF":
                first = f"\\x{low:02x}"
            written += first if low == high else f"{first}-{last}"
    return written + "]"


def _aligned(low: int, high: int) -> Iterator[Range]:
    """Cut a range into pieces whose UTF-8 forms are one range for each byte. xgrammar 0.2.0 has holes in any other."""
    cuts = [0x80, 0x800, 0x10000]
    if low >= 0x80:
        for bits in (6, 12, 18):
            if low >> bits != high >> bits:
                cuts += [-(-low >> bits) << bits, (high + 1) >> bits << bits]
    cut = next((cut for cut in cuts if low < cut <= high), None)
    if cut is None:
        yield low, high
    else:
        yield from _aligned(low, cut - 1)
        yield from _aligned(cut, high)
