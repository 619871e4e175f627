"""Constraints as people write them, each with answers that it allows and answers that it does not."""

import json
from typing import NamedTuple

from textgen_runtime.constraints import choice, grammar, regex


class Example(NamedTuple):
    parse: object
    source: str
    valid: list
    invalid: list


AWKWARD = [
    "正面", "a.b*(c)|[d]$^", 'say "hi"', "back\\slash\\n", "two\nlines\r\n", "\x01a\x1bF\x7f0", "nul\x00", "👍🏽", "",
    " ", "# x ::= y // z", "start: x", "\x85\u2028é", "it's", "{0}",
]  # fmt: skip
TEN_THOUSAND = [f"label {number * 7919 % 100_003:x}" for number in range(10_000)]

SQL = """
    ?start: select_statement

    ?select_statement: "SELECT " column_list " FROM " table_name

    ?column_list: column_name ("," column_name)*
    ?table_name: identifier
    ?column_name: identifier
    ?identifier: /[a-zA-Z_][a-zA-Z0-9_]*/
"""
JSON_LARK = """
?start: value
?value: object
      | array
      | ESCAPED_STRING -> string   // a comment: with a colon
      | SIGNED_NUMBER  -> number
      # and another
      | "true" | "false" | "null"
array  : "[" [value ("," value)*] "]"
object : "{" [pair ("," pair)*] "}"
pair   : ESCAPED_STRING ":" value
%import common (ESCAPED_STRING, SIGNED_NUMBER)
%import common.WS -> SPACE
%ignore SPACE
"""
JSON_GBNF = r"""
# JSON, with a little space
root  ::= value
value ::= (members | "[" ws (value ("," ws value)*)? "]" | string | [0-9]{1,16} | "null") ws
members ::=
  "{" ws (
    string ":" ws value
    ("," ws string ":" ws value)*
  )? "}"
string ::= "\"" string-char* "\""  # no control characters
string-char ::= [^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})
ws ::= | " " | "\n" [ \t]{0,8}
"""
_JSON_TEXTS = (['{"a": [1, "x\\"y", null], "é": {}}', "[]"], ['{"a": 1,}', '"a"b"', "[1 2]", ""])

# fmt: off
_REGEXES = {
    "e-mail that ends in an escaped newline": (r"\w+@\w+\.com\n", ["alan@enigma.com\n"], ["alan@enigma.com"]),
    "e-mail that ends in a real newline": ("\\w+@\\w+\\.com\n", ["a@b.com\n"], ["a@b.com\n\n"]),
    "dollar before the last newline": (r"^\w+@\w+\.com$\n", ["a@b.com\n"], ["a@b.com"]),
    "anchors": (r"^a+$|\Ab\Z|c\z", ["aa", "b", "c"], ["aa\n", "ab", " a"]),
    "shorthands are ASCII": (r"\w\d\s", ["_1\t"], ["é1 ", "a٣ ", "a1\xa0"]),
    "the u flag makes them Unicode": (r"(?u)\w\d\s", ["é٣\xa0", "_1 "], ["-1 "]),
    "dot": (r".(?s:.)", ["\r\n", "😀中"], ["\na"]),
    "lazy quantifiers": (r"<.+?>a??b{1,2}?", ["<a>b", "<a><b>abb"], ["<>b"]),
    "named groups": (r"(?P<year>\d{4})-(?<month>\d\d)(?:-\d\d)?", ["2024-05"], ["24-05"]),
    "ignore case": (r"(?i)sel[e-f]ct[^x]é(?-i:a)", ["SeLEcTyÉa"], ["ſelectyéa", "selectXéa", "selectyéA"]),
    "verbose": ("(?x) a \\  b  # comment\n [ #] (?#note) +", ["a b# "], ["ab#"]),
    "multiline": (r"(?m)^a$\n^b$", ["a\nb"], ["ab"]),
    "escapes": (r"\x41\u4e2d\U0001F600\u{1F601}\ud83d\ude02\N{BULLET}\cJ\0\101\/\-", ["A中😀😁😂•\n\0A/-"], ["A"]),
    "properties": (r"\p{Han}+\p{Lu}\pL\P{L}[\p{Script=Greek}\d]", ["你好Éß1λ"], ["你好éß1λ", "aAa1λ"]),
    "a range beyond ASCII": ("[\u4e00-\u9fa5]+[^é中]", ["一鉹龥è", "中😀"], ["中é", "中中", "龦a", "䷿a"]),
    "punctuation in a class": (r"[]^\\&&~~/[-]+[\w-.][+-\d]", ["]^\\&~/[--5"], ["a-+", "],+"]),
    "control characters beside hex digits": (r"[\x01a-f\x7f]\x02b", ["\x01\x02b", "c\x02b"], ["\x1a\x02b", "c+"]),
    "JavaScript's any character": ("a[^]*[bc][^]", ["a\n]b\n"], ["ab"]),
    "POSIX classes": ("[[:upper:][:digit:]]+[[:^alpha:]]", ["A1-"], ["a1-", "A1b"]),
    "braces that count nothing": ('{"a":x{,2}}{}', ['{"a":xx}{}'], ['{"a":xxx}{}']),
    "word boundaries": (r".*\bcat\B.*", ["a cats"], ["a cat", "scats"]),
    "password": (r"(?=.*\d)(?=.*[A-Z])(?!.*pass).{8,12}", ["Hunter22x"], ["hunter22x", "1Apassword", "A1"]),
    "lookbehind": (r"[a-z.]+(?<!\.|co+m)", ["a.org"], ["a.", "a.coom"]),
    "counted words": (r"(\w+\s?){1,3}", ["one two three"], ["one two three four"]),
    "a long exact count": (r"\d{1500}", ["7" * 1500], ["7" * 1499, "7" * 1501]),
}
_GRAMMARS = {
    "indented SQL": (SQL, ["SELECT a,b_1 FROM users"], ["SELECT FROM t", "SELECT a FROM t "]),
    "SQL pasted onto one line": (" ".join(SQL.split()), ["SELECT a,b FROM t"], ["SELECT a"]),
    "JSON in Lark": (JSON_LARK, *_JSON_TEXTS),
    "JSON in GBNF": (JSON_GBNF, *_JSON_TEXTS),
    "GBNF pasted onto one line": ('root ::= a b? a ::= "x" | "y" b ::= [0-9]+', ["x", "y12"], ["1"]),
    "Lark with directives on one line": (
        'start: a? b ?b: INT a.2: "-" %import common.INT %ignore " "', [" - 12 ", "3"], ["1 2"]),
    "where a greedy lexer fails": ('start: /[a-z]+/ "x"', ["abx", "xx"], ["x", "abc"]),
    "flags, ranges and counts": (
        'start: "go"i /[a-c]+/i ("0".."9")~2..3 "!"~2 "?"{,1}', ["GoaB12!!", "goc123!!?"], ["goa1!!", "goa12!"]),
    "ignored text stays out of terminals": (
        'start: PAIR+\nPAIR: "a" "b"\n%ignore " "\n%ignore /#.*/', [" ab ab #c"], ["a b"]),
    "anchors and lookarounds in terminals": ('start: /^[a-z]+$/ "=" /(?!0)\\d+/', ["a=10"], ["a=01"]),
    "templates": (
        'start: list{list{"a", ","}, ";"}\nlist{item, gap}: item (gap item)*', ["a,a;a"], ["a,;a"]),
    "override and extend": (
        'start: x Y\nx: "a"\nY: "b"\n%extend x: "c"\n%override Y: "d"', ["ad", "cd"], ["ab"]),
    "Lark's strings": (r"""start: "\"\\\n\d\u4e2d::=" 'it\'s' /\/"/""", ['"\\\n\\d中::=it\'s/"'], ["x"]),
    "Windows line ends": ('\ufeffstart: "a" // c\r\n  | b\r\nb: "b"\r\n', ["a", "b"], ["ab"]),
    "llguidance's and, and not": (
        "%llguidance {}\nstart: LINES\nLINES: /[a-z\\n]*/ & ~/(?s:.*)\\n\\n(?s:.*)/", ["a\nb\n"], ["a\n\nb", "A"]),
    "llguidance's lazy rules": (
        'start: my-head tail\nmy-head[capture, lazy]: /.*/ "<"\ntail[suffix="."]: /[\\d.]*/',
        ["ab<12."], ["a<b<1.", "a<1.2."]),
    "llguidance's substrings": (
        'start: %regex {"substring_words": "foo bar. baz"}', ["bar. baz", "foo", ""], ["fo", "foo baz"]),
    "left recursion": ('root ::= root "ab" | "c"', ["c", "cabab"], ["ab", "ca"]),
    "left recursion behind a rule that may be empty": (
        'root ::= gap other "x" | "y"\nother ::= root\ngap ::= " "?', ["yxx", " yx"], ["  yx", "x"]),
    "ambiguous arithmetic": (
        'start: e\ne: sum | e "*" e | "-" e | e "!" | "(" e ")" | /\\d/\nsum: e "+" e',
        ["-1!+(2*-3)!"], ["1+", "(1", "12"]),
    "palindromes": ('root ::= "a" root "a" | "b" root "b" | [ab]?', ["abba", "aba", ""], ["ab"]),
    "a branch that never ends": ('root ::= "a" | "b" loop\nloop ::= "c" loop', ["a"], ["b", "bc"]),
    "GBNF's dot, escapes and xgrammar's hints": (
        r'root ::= . "\x41b\t\u4e2d" [\]\-^] x{1, -1} x ::= (("y")) (=("y"))', ["\nAb\t中-yy"], ["Ab\t中-y"]),
}
# fmt: on

EXAMPLES = {
    "awkward choices": Example(choice.parse, json.dumps(AWKWARD), AWKWARD, ["正", "aXb", "nul", "👍", "正面\n"]),
    "ten thousand choices": Example(choice.parse, json.dumps(TEN_THOUSAND), TEN_THOUSAND[::997], ["label ", "label g"]),
    **{name: Example(regex.parse, *rest) for name, rest in _REGEXES.items()},
    **{name: Example(grammar.parse, *rest) for name, rest in _GRAMMARS.items()},
}
