import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.constraints.text import generators as gen
from tests.constraints.text.examples import EXAMPLES
from textgen_runtime.constraints import choice, grammar, regex
from textgen_runtime.constraints.types import ConstraintError

CHOICES = [
    ("yes, no", "not JSON"),
    ("[" * 100_000, "not JSON"),
    ('"yes"', 'the choices are "yes", not a list'),
    ("[]", "list of choices is empty"),
    ('["a", 2]', "choice 2 is 2, not a string"),
    (r'["\ud83d"]', "half of a surrogate pair"),
    (json.dumps(["a"] * 100_001), "there are 100,001 choices"),
    (json.dumps(["a" * 2_000_001]), "of 2,000,001 characters"),
]
REGEXES = [
    ("", "the regex is empty"),
    ("ab(cd", "regex, column 3, at `(cd`: this group is never closed: add )"),
    ("a)", "closes nothing"),
    ("[a-", "class is never closed"),
    ("[z-a]", "runs backwards"),
    ("*a", "nothing to repeat"),
    ("a**", "nothing to repeat"),
    ("a{3,2}", "at least 3 and at most 2"),
    ("a{1000001}", "up to 1,000,000"),
    ("a{" + "9" * 5000 + "}", "up to 1,000,000"),
    ("a\\", "nothing follows this backslash"),
    (r"\q", r"\q is not a known escape"),
    (r"\u12", "lacks hex digits"),
    (r"\U00110000", "Unicode ends"),
    (r"\ud83d", "half of a surrogate pair"),
    ("\ud83d", "half of a surrogate pair"),
    (r"\p{Klingon}", "no such property"),
    (r"\p{Inf}", "no such property"),
    (r"\N{NO SUCH}", "no character has this name"),
    ("[[:vowel:]]", "no such POSIX class"),
    (r"(a)\1", "backreferences are not supported"),
    ("(?P<a>x)(?P=a)", "backreferences are not supported"),
    ("a++", "possessive"),
    ("(?>a)", "atomic"),
    ("(a)?(?(1)b)", "conditional"),
    ("a(?R)?", "send a grammar"),
    ("(?L)a", "no known kind of group"),
    ("a^b", "no text matches"),
    (r"[^\s\S]", "no text matches"),
    (r"(?=\d)[a-z]+", "no text matches"),
    ("(" * 101 + ")" * 101, "nested more than 100 deep"),
    ("." * 5001, "5,001 large character classes"),
    ("a" * 1_000_001, "limit is 1,000,000"),
]
GRAMMARS = [
    ("", "the grammar is empty"),
    (" \n# nothing\n", "the grammar is empty"),
    ("root ::=", "`root` is empty"),
    ('start:\nx: "a"', "`start` is empty"),
    ("just some words", "expected a Lark rule"),
    ('answer ::= "a"', "no rule named `root`"),
    ('answer: "a"', "no rule named `start`"),
    ('root ::= "a"\nroot ::= "b"', 'line 2, column 1, at `root ::= "b"`: `root` is defined twice, first on line 1'),
    ('start: INT\nINT: "1"\n%import common.INT', "`INT` is defined twice"),
    ('start: colum\ncolumn: "a"', "line 1, column 8, at `colum`: `colum` is not defined: did you mean `column`?"),
    ('root ::= "a"\nunused ::= missing', "`missing` is not defined"),
    ("start: NUMBER", "add `%import common.NUMBER`"),
    ("start: [a-z]+", "write a class as /[...]/"),
    ("start: [0-9]+", "write a class as /[...]/"),
    ("root ::= root", "`root` recurses with no base case"),
    ('start: "a" x\nx: y "b"\ny: "c" x', 'line 2, column 1, at `x: y "b"`: no text satisfies the grammar, because `x`'),
    ("root ::= []", "holds an empty class"),
    ('start: A\nA: "a" & "b"', "contradict"),
    ('root ::= a # the answer a ::= "x"', "swallows `a`, as happens when rules are pasted onto one line"),
    ('// a list start: "a"+', "pasted onto one line"),
    ('start: "a"+ // letters %ignore " "', "pasted onto one line"),
    (r'root ::= a\na ::= "x"', "the rules are on one line"),
    (r'start: a\na: "x"', "the rules are on one line"),
    ('```\nstart: "a"\n```', "Markdown fence"),
    ('root ::= "a', "string is never closed"),
    ('start: "a\nb: "c"', "not closed on its line"),
    ('root ::= ("a"\nb ::= "b"', "line 1, column 10"),
    ('start: ("a"\nb: "b"', "never closed: add )"),
    ("start: /a", "regex is never closed"),
    ('start: "a"\n  | /b(c/', "line 2, column 7, at `(c/`: this group is never closed"),
    ('start: "z".."a"', "a range goes from one character up to another"),
    (r"root ::= [\d]", r"no escape \d"),
    ('root ::= "a"{2', "an item takes one of"),
    ('start: x\nx ::= "a"', "`::=`"),
    ('<root> ::= "a"', "angle brackets"),
    ('start: <|python_tag|> "a"', "special tokens"),
    ('root ::= TagDispatch(("a", b))', "macros"),
    ('start: %json {"type": "object"}', "send a JSON Schema"),
    ("start: x\nx[max_tokens=3]: /.*/", "at `max_tokens=3]: /.*/`: this option is not supported"),
    ('%llguidance {"allow_invalid_utf8": true}\nstart: "a"', "allow_invalid_utf8"),
    ("start: X\n%declare X", "%declare is not supported"),
    ("start: NAME\n%import python.NAME", "`python.NAME` cannot be imported"),
    ("start: X\n%import .local.X", "`.local.X` cannot be imported"),
    ('start: t{"a"}\nt{x}: x | t{u{x}}\nu{x}: x x', "templates expand to more than 1,000 rules"),
    ('start: t{"a"}\nt{x}: x | t{(x x)}', "templates expand to more than 1,000 rules"),
    ('start: t{"a", "b"}\nt{x}: x', "no template `t` takes 2 arguments"),
    ('start: A\nA: ~("a" A)', "do not recurse"),
    ("root ::= " + "(" * 101 + '"a"' + ")" * 101, "nested more than 100 deep"),
    ("start: " + "[" * 60 + "/" + "(" * 60 + "a" + ")" * 60 + "/" + "]" * 60, "nested more than 100 deep"),
    ("root ::= a0 " + " ".join(f"a{number} ::=" for number in range(20_000)), "may have 20,000 rules"),
]
REFUSALS = [
    pytest.param(module.parse, source, message, id=f"{module.__name__.rpartition('.')[2]} {source[:30]!a}")
    for module, cases in [(choice, CHOICES), (regex, REGEXES), (grammar, GRAMMARS)]
    for source, message in cases
]


@pytest.mark.parametrize(("parse", "source", "message"), REFUSALS)
def test_a_refusal_names_its_cause(parse, source, message):
    with pytest.raises(ConstraintError) as refusal:
        parse(source)
    assert message in str(refusal.value)
    assert len(str(refusal.value).encode()) < 500


@pytest.mark.parametrize(
    ("parse", "source", "answer"),
    [
        (regex.parse, "(xy|a" * 100 + ")?b" * 100, "axybb"),
        (regex.parse, "(xy|[ab]" * 100 + "){1,2}b" * 100, "axybb"),
        (regex.parse, "(?=x|" * 100 + ")." * 100, "x"),
        (grammar.parse, "root ::= " + '("xy" | "a" ' * 100 + ')* "b"' * 100, "axybb"),
        (grammar.parse, "start: " + '["xy" | "a" ' * 100 + '] "b"' * 100 + '\n%ignore " "', "a xy bb"),
        (
            grammar.parse,
            "root ::= a0 " + "".join(f'a{n} ::= a{n + 1} "b"? ' for n in range(1500)) + 'a1500 ::= "a"',
            "a",
        ),
    ],
    ids=range(6),
)
def test_the_deepest_nesting_that_is_allowed_works(parse, source, answer):
    parsed = parse(source)
    assert parsed.check(answer) is None
    assert parsed.lower().text.startswith("root ::= ")


SEEDS = [(example.parse, example.source) for example in EXAMPLES.values() if len(example.source) < 1000]
DAMAGE = [*"()[]{}|*+?\\/\"'^$.:~&%#-,\n 0a", "::=", "(?", "(?<!", "{2,}", "\\u", "->", "..", "\x00", "中", "start"]


@gen.seeded(100)
@given(st.sampled_from(SEEDS), gen.rngs)
def test_a_damaged_constraint_is_refused_or_lowers_to_valid_gbnf(seed, rng):
    parse, source = seed
    for _ in range(rng.randint(1, 3)):
        source = next(gen.mutations(source, DAMAGE, rng))
    try:
        parsed = parse(source)
    except ConstraintError:
        return
    lowered = grammar.parse(parsed.lower().text)
    assert parsed.check("a") is not None or lowered.check("a") is None
