"""A list of strings, one of which is the whole answer.

It goes to the engine as GBNF, never as a regex or the engine's own choice field, so no character needs an engine to
escape it correctly.
"""

import json
import re
from dataclasses import dataclass
from itertools import groupby
from os.path import commonprefix

from textgen_runtime.constraints.language import gbnf, quoted
from textgen_runtime.constraints.language.expression import Expr, Ref, Text, alt, seq
from textgen_runtime.constraints.types import MAX_DESCRIPTION, ConstraintError, Description, Lowered

MAX_CHOICES = 100_000
MAX_CHARACTERS = 2_000_000
_SHOWN = 10
_FLAT = 100  # so few choices are listed as they are
_MAX_BRANCHINGS = 20
_UNMISTAKABLE = re.compile(r"(?!\s)[^,{\n]+(?<!\s)")  # in a list with no quotes


@dataclass(frozen=True, slots=True)
class Choices:
    choices: tuple[str, ...]

    def lower(self) -> Lowered:
        branches: dict[Expr, Ref] = {}
        start = _by_prefix(sorted(self.choices), branches)
        unmistakable = all(map(_UNMISTAKABLE.fullmatch, self.choices))
        listed = ", ".join(self.choices) if unmistakable else json.dumps(self.choices, ensure_ascii=False)[1:-1]
        is_short = len(listed) <= MAX_DESCRIPTION
        return Lowered(
            gbnf.write(start, {ref.name: body for body, ref in branches.items()}),
            may_begin_with_space=any(choice.startswith(" ") for choice in self.choices),
            description=Description(listed, self.choices) if is_short else None,
            choices=frozenset(self.choices if is_short else ()),
        )

    def needs_space(self, beginning: str) -> bool | None:
        spaced = [choice[1:] for choice in self.choices if choice.startswith(f" {beginning}")]
        plain = {choice for choice in self.choices if choice.startswith(beginning)}
        if plain.issuperset(spaced):
            return False
        return None if plain else True

    def check(self, answer: str) -> str | None:
        if answer in self.choices:
            return None
        shown = ", ".join(map(_show, self.choices[:_SHOWN]))
        more = f" and {len(self.choices) - _SHOWN:,} more" if len(self.choices) > _SHOWN else ""
        return f"the answer {_show(answer)} is not exactly one of the choices: {shown}{more}"


def parse(text: str) -> Choices:
    """Read a JSON array of strings."""
    try:
        choices = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConstraintError(f'the choices are not JSON ({error}): send a list such as ["yes", "no"]') from None
    if not isinstance(choices, list):
        raise ConstraintError(f'the choices are {_show(choices)}, not a list: send one such as ["yes", "no"]')
    if not choices:
        raise ConstraintError("the list of choices is empty, so no answer can satisfy it: give at least one")
    for number, choice in enumerate(choices, 1):
        if not isinstance(choice, str):
            raise ConstraintError(f"choice {number} is {_show(choice)}, not a string: put it in quotes")
        try:
            choice.encode()
        except UnicodeEncodeError:
            raise ConstraintError(
                f"choice {number}, {_show(choice)}, holds half of a surrogate pair: send the whole character"
            ) from None
    size = sum(map(len, choices))
    if len(choices) > MAX_CHOICES or size > MAX_CHARACTERS:
        raise ConstraintError(
            f"there are {len(choices):,} choices of {size:,} characters in all, and the limits are {MAX_CHOICES:,} "
            f"and {MAX_CHARACTERS:,}: send fewer, or describe them with a regex"
        )
    return Choices(tuple(dict.fromkeys(choices)))


def _by_prefix(choices: list[str], branches: dict[Expr, Ref], depth: int = 0) -> Expr:
    """A shallow trie whose equal branches are one rule.

    xgrammar follows each choice that shares a prefix on its own, at every token, and a full trie is slow to compile.
    """
    if len(choices) <= _FLAT or depth == _MAX_BRANCHINGS:
        return alt(*map(Text, choices))
    options = []
    for _, grouped in groupby(choices, lambda choice: choice[:1]):
        group = list(grouped)
        prefix = commonprefix(group)  # noqa: RUF071 (these are no paths)
        rest = _by_prefix([choice[len(prefix) :] for choice in group], branches, depth + 1)
        if len(group) > 1:
            rest = branches.setdefault(rest, Ref(str(len(branches))))
        options.append(seq(Text(prefix), rest))
    return alt(*options)


def _show(value: object) -> str:
    text = quoted(value)
    return text if len(text) <= 60 else f"{text[:60]}…"
