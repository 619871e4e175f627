"""Patterns made of every construct of JavaScript's dialect, and texts that tell their readings apart."""

# ruff: noqa: SIM905

import random

# Spaces part the entries.
ATOMS = r"""
    a b A 1 _ - é 中 😀 . ^ $ \b \B \d \D \w \W \s \S \t \n \v \f \r \0 \cJ \cj \x61 \xe9 \u0061 \u2028 \u{61} \u{1F600}
    \ud83d\ude00 \p{L} \P{L} \p{Lu} \p{Nd} \p{Letter} \p{Script=Han} \p{sc=Latin} \p{scx=Hani} \p{gc=Ll} \p{ASCII}
    \p{Any} \p{Alphabetic} \p{White_Space} \p{Emoji} \/ \. \\ \[ \] \{ \$ \\b / # & ~ < [] [^] (?:) ()
""".split()
# The u flag refuses these.
LOOSE_ATOMS = r"""
    { } ] {a} a{1 \- \_ \< \> \# \é \h \e \y \R \K \G \Q \k \c \c1 \x \x6 \u \u00 \p \01 \12 \141 \47 \400 \8
""".split()
MEMBERS = r"""
    a b 1 _ é 😀 a-z 0-9 A-b !-~ +-- --a 😀-😎 \x00-\x7f \u0080-\uffff \u{10000}-\u{10ffff} \ud83d\ude00 \ud800-\udfff
    - ^ $ . [ & && ~~ -- || [:alpha:] [:^digit:] [a] \b \d \D \w \W \s \S \n \0 \cJ \- \] \\ \p{L} \P{L} ( (?i) {
""".split()
LOOSE_MEMBERS = r"\B \w-. +-\d \d-a-z \s-\d \1 \12 \8 \c1 \c_ \c \k \_ \< \h \x \A \Z".split()
QUANTIFIERS = "* + ? *? +? ?? {2} {0} {1,} {0,2} {1,2}?".split()
GROUPS = "( (?: (?= (?! (?<= (?<!".split()
WHOLE = r"""
    \bGPU\b \bpassword\b a\Bb ^(a)\1$ ^(a)?\1b$ ^\1(a)$ ^(a\1)$ ^(?:(a)|b)\1$ ^(?<n>.)\k<n>$ ^\k<n>(?<n>a)$ ^(?<$é>a)b$
    ^(?<n>.)(.)\2\1$ ^(.)\1\b ^(?=(a+))\1b ^(?!(a))\1b (?<=(a))\1 ^(a)\2$ ^(a)\11$ ^(a*?)\1$ (?<=^a*)b (?<=\ba+)b
    ^(?:(.)\1)+$ ^(?:(?=a))*a aéa|\B
    (?<!a|bb)1 ^(?=a)*b ^(?=a)+. ^(?!a){2}. ^(|a)+$ ^(?:a|)*$ ^a{2}{$ ^[a]b]$ ^[]a]$ ^[^]a]$ ^(\w)\1\-?$ ^[\w-.]+\b
""".split()
_FORMS = r"(?:G)Q\1 (?:G|b)Q\1 (?:G\1)Q (?:\1G)Q (?:G\1|b)Q (?:G|b\1)Q (?:G?b\1)Q GQ\1 .Q(?<=G\1) .Q(?<=\1G)".split()
BACKREFERENCES = [
    f"^{form.replace('G', group).replace('Q', quantifier)}$"
    for form in _FORMS
    for group in ("(.)", "(a|b)", "(a*)", "(a|)", "((?:a|))", "(?=(a))", "(?<n>a)")
    for quantifier in ("+", "*", "?", "{2}", "{1,}?")
] + [r"^(a|\2)*?(\1*|\2)\1$", r"^(?=(\2|b)*b)(\1?\2|\1)\1$", r"^(?=(\1?|a)?)(?=b|\1)\1$"]

CHARACTERS = (
    "abABZhekpuxycz018_-+.,:^$&~|[]{}()<>/#\\'\" \0\x01\x07\x08\t\n\v\f\r\x11\x1b\x1c\x1f\x85\xa0"
    "é\u017f٣\u180e\u200b\u2028\u2029\u212a\u3000中\ufeff😀😎𐐀"
)
TEXTS = [
    *("", *CHARACTERS, "aab", "aaa", "abba", "bb1", "a\t", "a\x02", "a]", "ab]", "aa{", "{a}", "a{1", "\\c", "\\c1"),
    *("x6", "u00", " 0", "\\b", "p{L}", "这个GPU很快", "GPUs", "我的password是"),
    *(first + second for first in "ab1-é\n😀" for second in "ab1-é\n😀"),
]


def patterns(seed, count):
    """Each construct alone, then `count` random combinations."""
    chance = random.Random(seed)

    def term(depth, loose):
        kind = chance.random()
        if kind < 0.25 and depth:
            body = "|".join(terms(depth - 1, loose) for _ in range(chance.randint(1, 2)))
            atom = f"{chance.choice(GROUPS)}{body})"
        elif kind < 0.45:
            members = chance.choices(MEMBERS + LOOSE_MEMBERS * loose, k=chance.randint(1, 3))
            atom = f"[{chance.choice(['', '^'])}{''.join(members)}]"
        else:
            atom = chance.choice(ATOMS + LOOSE_ATOMS * loose if kind < 0.75 else ["a", "b", ".", r"\b", r"\B", r"\w"])
        return atom + (chance.choice(QUANTIFIERS) if chance.random() < 0.3 else "")

    def terms(depth, loose):
        return "".join(term(depth, loose) for _ in range(chance.randint(1, 2)))

    classes = [form.format(member) for member in MEMBERS + LOOSE_MEMBERS for form in ("[{}]", "[^a{}b]")]
    mixed = [chance.choice(["{}", "^{}$"]).format(terms(2, chance.random() < 0.2)) for _ in range(count)]
    return list(dict.fromkeys([*WHOLE, *(f"^{atom}$" for atom in ATOMS + LOOSE_ATOMS + classes), *mixed]))
