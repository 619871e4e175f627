"""Where an unfinished JSON answer may be cut, and what it then takes to finish it.

    places      the places in a JSON text at which a cut changes no value into another
    remainder   what a schema's grammar still asks for after some text

A value is never written here. What is known is only the punctuation and the keys up to the next one.
"""

import re

from textgen_runtime.constraints.schema.ending import places
from textgen_runtime.constraints.schema.ending.remainder import FREE, Remainder, Remainders
from textgen_runtime.constraints.schema.rules import Grammar
from textgen_runtime.constraints.types import Cut, Loss, Lowered

# How many characters may come next in a string that is plain text, and in one that is more than a list of words.
_PLAIN_TEXT = 1000
_OPEN_PATTERN = 10
_KEY = re.compile(r'"(?:[^"\\]|\\.)*":')
_PUNCTUATION = re.compile(rf'[]}}]*(?:,?"(?:[^"\\{FREE}]|\\.)+":|,)?')


def cuts(grammar: Grammar, text: str, since: int) -> list[Cut]:
    """The cuts that keep at least `since` characters, in order."""
    found = []
    remainder, read = Remainders(grammar).start, 0
    for place in places.of(text):
        remainder, read = remainder.after(text[read : place.at]), place.at
        if not remainder.alive:
            break
        if place.at < since:
            continue
        loss = place.loss
        if place.in_string:
            closed = remainder.after('"')
            if remainder.in_literal or remainder.breadth < _OPEN_PATTERN or not closed.alive:
                continue
            if remainder.breadth < _PLAIN_TEXT:
                loss = max(loss, Loss.PART_OF_A_WORD)
            found.append(_cut(place.at, loss, '"', closed))
        else:
            found.append(_cut(place.at, loss, "", remainder))
    return found


def grammar_after(grammar: Grammar, text: str) -> Lowered:
    """What may follow a text that the grammar allows so far."""
    return Lowered(Remainders(grammar).start.after(text).gbnf())


def _cut(at: int, loss: Loss, quote: str, remainder: Remainder) -> Cut:
    rest = remainder.shortest
    punctuation = _PUNCTUATION.match(rest)
    assert punctuation  # it matches the empty text
    values = len(_KEY.findall(rest)) + punctuation[0].endswith(",")
    outline = quote + rest.replace(FREE, "")
    return Cut(at, loss, quote + punctuation[0], outline, rest.count(FREE), values or int(punctuation[0] != rest))
