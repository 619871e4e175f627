"""Where an unfinished JSON answer may be cut, and what it then takes to finish it.

    positions   the positions in a JSON text at which a cut changes no value into another
    remainder   what a schema's grammar still asks for after some text

A value is never written here. What is known is only the punctuation and the keys up to the next one.
"""

import re
from typing import TypeVar

from textgen_runtime.constraints.schema.ending.positions import Position, cut_positions
from textgen_runtime.constraints.schema.ending.remainder import FREE, Remainder, Remainders
from textgen_runtime.constraints.schema.rules import Grammar
from textgen_runtime.constraints.types import Cut, Loss, Lowered

T = TypeVar("T")

# How many characters may come next in a string that is plain text, and in one that is more than a list of words.
_PLAIN_TEXT = 1000
_OPEN_PATTERN = 10
_RUNAWAY = 40  # characters. A shorter string under a pattern is a code or an address, which a cut makes into another.
_KEPT_CUTS = 200
_PUNCTUATION = re.compile(rf'[]}}]*(?:,?(?P<key>"(?:[^"\\{FREE}]|\\.)+":)|,)?')


def cuts(grammar: Grammar, text: str, since: int) -> list[Cut]:
    """The cuts that keep at least `since` characters, by their loss and then in order. Early ones are thinned out."""
    found: dict[Loss, list[tuple[Position, Remainder]]] = {loss: [] for loss in Loss}
    remainder, read = Remainders(grammar).start, 0
    for position in cut_positions(text):
        if not (further := remainder.after(text[read : position.at])).alive:
            break
        remainder, read = further, position.at
        if position.at >= since and (loss := _loss(position, remainder)) is not None:
            found[loss].append((position, remainder))
    last = whole if (whole := remainder.after(text[read:])).alive else remainder
    meant = text + last.shortest
    every = (_cut(position, loss, rest, meant) for loss, each in found.items() for position, rest in _thinned(each))
    return [cut for cut in every if cut]


def grammar_after(grammar: Grammar, text: str) -> Lowered:
    """What may follow a text that the grammar allows so far."""
    return Lowered(Remainders(grammar).start.after(text).gbnf())


def _loss(position: Position, remainder: Remainder) -> Loss | None:
    """What a cut here costs. None where the schema allows no cut."""
    if remainder.in_literal:
        return None
    if not position.in_string:
        return position.loss
    if not remainder.after('"').alive:
        return None
    if remainder.breadth >= _PLAIN_TEXT:
        return position.loss
    return Loss.PART_OF_A_WORD if remainder.breadth >= _OPEN_PATTERN and position.in_string >= _RUNAWAY else None


def _thinned(items: list[T]) -> list[T]:
    early, late = items[:-_KEPT_CUTS], items[-_KEPT_CUTS:]
    return early[:: len(early) // _KEPT_CUTS + 1] + late


def _cut(position: Position, loss: Loss, remainder: Remainder, meant: str) -> Cut | None:
    """None if its key is not in `meant`, the text as it was heading: that would choose a branch for the model."""
    quote = '"' if position.in_string else ""
    rest = remainder.after(quote).shortest
    punctuation = _PUNCTUATION.match(rest)
    assert punctuation  # it matches the empty text
    if meant.find(punctuation["key"] or "", position.at) < 0:
        return None
    # A value follows each key and a last comma. Anything else that is not punctuation counts as one.
    values = (rest.count('":') + punctuation[0].endswith(",")) or int(punctuation[0] != rest)
    return Cut(position.at, loss, quote + punctuation[0], quote + rest.replace(FREE, ""), rest.count(FREE), values)
