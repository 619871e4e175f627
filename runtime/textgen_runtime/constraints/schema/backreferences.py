"""Finds the backreferences that JavaScript reads in another way than the check's library does.

JavaScript forgets a repeated group's captures as each round begins, drops a round that matched nothing, and reads a
lookbehind from right to left. None of that shows where the group is sure to have just matched.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise

_OPTIONAL = re.compile(r"[*?]|\{0+[,}].*")
_REPEATED = re.compile(r"[*+]|\{(?!0*1\}|0*[01],0*1\})[0-9].*")
_REFERENCE = re.compile(r"\\([1-9][0-9]*|k)")
_WITHOUT_WIDTH = ("^", "$", r"\b", r"\B", "(?=", "(?!", "(?<=", "(?<!")


@dataclass(eq=False, slots=True)
class _Group:
    opening: str
    start: int
    end: int = -1
    quantifier: str = ""
    branches: int = 1
    within: list[tuple["_Group", int]] = field(default_factory=list)
    """The groups around it from the outermost on, each with the number of the branch that holds it."""


def reads_otherwise(pieces: Sequence[str]) -> bool:
    """`pieces` are a pattern's escapes, classes, openings of groups, quantifiers and single characters."""
    opened: list[_Group] = []
    captures: dict[str, _Group] = {}
    references: list[tuple[str, int, list[tuple[_Group, int]]]] = []
    count = 0
    for at, piece in enumerate(pieces):
        if piece[0] == "(" and piece[-1] != ")":
            opened.append(_Group(piece, at, within=[(each, each.branches) for each in opened]))
            if piece in ("(", "(?<", "(?P<"):
                count += 1
                captures[str(count)] = captures[_name(pieces, at + 1) if piece != "(" else ""] = opened[-1]
        elif piece == "|" and opened:
            opened[-1].branches += 1
        elif piece == ")" and opened:
            opened[-1].end, opened[-1].quantifier = at, "".join(pieces[at + 1 : at + 2])
            opened.pop()
        elif _REFERENCE.fullmatch(piece):
            target = _name(pieces, at + 2) if piece == r"\k" else piece[1:]
            references.append((target, at, [(each, each.branches) for each in opened]))
    return any(
        _is_unsure(captures[target], at, within, pieces) for target, at, within in references if target in captures
    )


def _is_unsure(group: _Group, at: int, within: list[tuple[_Group, int]], pieces: Sequence[str]) -> bool:
    around = [each for each, _ in group.within]
    if any(each.opening in ("(?<=", "(?<!") and each.start < at < each.end for each in around):
        return True
    # A lookaround keeps its first match, and which that is depends on whether an empty round counts.
    looks = (pieces[each.start : each.end] for each in around if each.opening in _WITHOUT_WIDTH)
    if any(one == ")" and other[0] in "*+?{" for look in looks for one, other in pairwise(look)):
        return True
    outermost = next((each for each in (*around, group) if _REPEATED.fullmatch(each.quantifier)), None)
    if outermost is None:  # An optional group's one round is dropped too, with what a lookaround in it captured.
        optional = dropwhile(lambda each: not _OPTIONAL.fullmatch(each.quantifier), around)
        return any(each.opening in _WITHOUT_WIDTH for each in optional)
    apart = [each for each, branch in group.within if (each, branch) not in within]
    return (
        at < group.end
        or any(each.branches > 1 for each in apart)
        or any(_OPTIONAL.fullmatch(each.quantifier) for each in (*apart, group) if each is not outermost)
        or any(_may_repeat_empty(each, pieces) for each in (*apart, group))
    )


def _may_repeat_empty(group: _Group, pieces: Sequence[str]) -> bool:
    body = pieces[group.start : group.end + 1]
    has_empty_branch = any(one[0] in "(|" and other in "|)" for one, other in pairwise(body))
    return bool(_REPEATED.fullmatch(group.quantifier)) and (
        has_empty_branch or any(_may_match_nothing(piece) for piece in body)
    )


def _may_match_nothing(piece: str) -> bool:
    return piece in _WITHOUT_WIDTH or bool(_OPTIONAL.fullmatch(piece) or _REFERENCE.fullmatch(piece))


def _name(pieces: Sequence[str], start: int) -> str:
    return "".join(pieces[start : start + 256]).partition(">")[0] + ">"
