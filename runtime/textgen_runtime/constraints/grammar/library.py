"""The terminals that a Lark grammar may `%import`. They are a table, so an import never reads a file."""

_EXPONENT = r"[eE][+-]?\d+"
_DECIMAL = r"(\d+\.\d*|\.\d+)"
_FLOAT = rf"(\d+{_EXPONENT}|{_DECIMAL}({_EXPONENT})?)"
_NUMBER = rf"(\d+(\.\d*)?|\.\d+)({_EXPONENT})?"

TERMINALS = {
    "common.DIGIT": r"\d",
    "common.HEXDIGIT": r"[\da-fA-F]",
    "common.INT": r"\d+",
    "common.SIGNED_INT": r"[+-]?\d+",
    "common.DECIMAL": _DECIMAL,
    "common.FLOAT": _FLOAT,
    "common.SIGNED_FLOAT": rf"[+-]?{_FLOAT}",
    "common.NUMBER": _NUMBER,
    "common.SIGNED_NUMBER": rf"[+-]?{_NUMBER}",
    "common.LCASE_LETTER": "[a-z]",
    "common.UCASE_LETTER": "[A-Z]",
    "common.LETTER": "[a-zA-Z]",
    "common.WORD": "[a-zA-Z]+",
    "common.CNAME": r"[a-zA-Z_]\w*",
    "common.WS_INLINE": r"[ \t]+",
    "common.WS": r"[ \t\f\r\n]+",
    "common.CR": r"\r",
    "common.LF": r"\n",
    "common.NEWLINE": r"(\r?\n)+",
    "common.SH_COMMENT": "#.*",
    "common.CPP_COMMENT": "//.*",
    "common.SQL_COMMENT": "--.*",
    # Lark ends these two at the first closing mark by a lazy quantifier. As languages they have to say so.
    "common.ESCAPED_STRING": r'"([^"\\\n]|\\.)*"',
    "common.C_COMMENT": r"/\*([^*]|\*+[^*/])*\*+/",
    "unicode.WS_INLINE": r"[ \t\xa0]+",
    "unicode.WS": r"[ \t\xa0\f\r\n]+",
}
