"""Random regexes and grammars, each with texts that are in its language by construction."""

import itertools
import os
import random
from dataclasses import dataclass

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples):
    """Set TEXTGEN_TEST_DEPTH to multiply the number of examples."""
    return settings(
        max_examples=examples * int(os.environ.get("TEXTGEN_TEST_DEPTH", "1")),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def all_texts(alphabet, longest):
    return ["".join(letters) for size in range(longest + 1) for letters in itertools.product(alphabet, repeat=size)]


def mutations(text, alphabet, rng, count=4):
    for _ in range(count):
        at = rng.randint(0, len(text))
        yield text[:at] + rng.choice(["", *alphabet]) + text[at + rng.randint(0, 1) :]


REGEX_ALPHABET = "aB1 \né"
_ATOMS = ["a", "B", "ab", "1", " ", r"\n", "é", ".", "[ab]", "[^a]", "[a-zé]", r"[^\d\n]", r"\w", r"\W", r"\s", r"\d"]
_ASSERTIONS = ["^", "$", r"\A", r"\Z", r"\b", "(?m:^)", "(?m:$)", "(?<=a)", r"(?<!\w)", r"(?<=\ba)", "(?<!a(?=B).)"]
_QUANTIFIERS = ["*", "+", "?", "*?", "+?", "{2}", "{0,2}", "{1,3}?", "{2,}", "{,2}", "{2,3}"]


def regexes(assertions):
    """Patterns that mean the same to Python's `re` under re.ASCII."""
    groups = ["(", "(?:", "(?i:", "(?s:", *(["(?=", "(?!"] if assertions else [])]

    def larger(parts):
        return st.one_of(
            st.lists(parts, min_size=2, max_size=3).map("".join),
            st.lists(parts | st.just(""), min_size=2, max_size=3).map(lambda options: f"(?:{'|'.join(options)})"),
            st.builds("(?:{}){}".format, parts, st.sampled_from(_QUANTIFIERS)),
            st.builds("{}{})".format, st.sampled_from(groups), parts),
        )

    atoms = st.sampled_from(_ATOMS)
    leaves = atoms | st.builds("{}{}".format, atoms, st.sampled_from(_QUANTIFIERS))
    return st.recursive(leaves | st.sampled_from(_ASSERTIONS) if assertions else leaves, larger, max_leaves=8)


GRAMMAR_ALPHABET = "ab( "
_NAMES = ["start", "x", "y"]
# Lark, GBNF, and some texts.
_TERMINALS = [
    ('"a"', '"a"', ["a"]),
    ('"b"', '"b"', ["b"]),
    ('"("', r'"\x28"', ["("]),
    ('"ab"', '"ab"', ["ab"]),
    ('"a".."b"', "[a-b]", ["a", "b"]),
    ("/[ab]+/", "([ab]+)", ["a", "ba", "abb"]),
]
# Lark, GBNF, and some counts.
_REPEATS = [
    ("({})*", "({})*", [0, 1, 3]),
    ("({})+", "({})+", [1, 2]),
    ("({})?", "({})?", [0, 1]),
    ("[{}]", "({} |)", [0, 1]),
    ("({})~2", "({}){{2}}", [2]),
    ("({})~1..3", "({}){{1,3}}", [1, 2, 3]),
]


@dataclass(frozen=True)
class Grammar:
    """Each rule is a list of alternatives; an item is a name, a terminal, or a repeat with a list of items."""

    rules: dict

    def lark(self, ignore=False):
        lines = [f"{name}: {self._options(options, 0)}" for name, options in self.rules.items()]
        return "\n".join([*lines, '%ignore " "' if ignore else ""])

    def gbnf(self):
        lines = [f"{name} ::= {self._options(options, 1)}" for name, options in self.rules.items()]
        return "\n".join(lines).replace("start", "root")

    def _options(self, options, notation):
        return " | ".join(" ".join(self._item(item, notation) for item in option) for option in options)

    def _item(self, item, notation):
        match item:
            case str():
                return item
            case (form, inner):
                return form[notation].format(self._options([inner], notation))
            case _:
                return item[notation]

    def derivations(self, rng, gap=""):
        """Short ones only: the reference takes cubic time or worse."""
        found = set()
        for _ in range(30):
            text, pending = "", ["start"]
            for _ in range(60):
                match pending.pop():
                    case str(name):
                        pending += reversed(rng.choice(self.rules[name]))
                    case (form, inner):
                        pending += reversed(inner * rng.choice(form[2]))
                    case (_, _, texts):
                        text += rng.choice(["", gap]) + rng.choice(texts)
                if not pending:
                    found.add(text + rng.choice(["", gap]))
                    break
        return sorted(text for text in found if len(text) <= 8)[-5:]


def grammars():
    simple = st.sampled_from(_NAMES) | st.sampled_from(_TERMINALS)
    item = st.one_of(simple, simple, st.tuples(st.sampled_from(_REPEATS), st.lists(simple, min_size=1, max_size=2)))
    options = st.lists(st.lists(item, max_size=3), min_size=1, max_size=3).filter(any)
    return st.fixed_dictionaries(dict.fromkeys(_NAMES, options)).map(Grammar)


rngs = st.integers(0, 1000).map(random.Random)
