"""Recognises a reply that has begun to repeat itself."""

_MIN_REPEATS = 4
_MIN_LENGTH = 240  # longer than a table's rule or a row of zeros usually is
_MAX_UNIT = 1000

WINDOW = _MAX_UNIT * _MIN_REPEATS
"""How much of a text's end decides."""


def is_looping(text: str) -> bool:
    """Whether the text ends in one unit, repeated at least four times and over at least 240 characters."""
    tail = text[-WINDOW:]
    if len(tail) < _MIN_LENGTH:
        return False
    # Each earlier occurrence of the ending suggests a unit's length.
    ending = tail[-_MIN_LENGTH // _MIN_REPEATS :]
    last = len(tail) - len(ending)
    earlier = last
    while (earlier := tail.rfind(ending, 0, earlier + len(ending) - 1)) >= 0:
        unit = last - earlier
        length = max(unit * _MIN_REPEATS, _MIN_LENGTH)
        if length > len(tail):
            break
        if tail[-length:-unit] == tail[unit - length :]:
            return True
    return False
