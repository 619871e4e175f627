"""Backoff that is bounded by time without progress, not by a count.

A large download over a poor link may break a hundred times and should still finish, while a hub that is down should be
reported soon: the kubelet and the operator try again later, and meanwhile the user sees why.
"""

import logging
import os
import random
import time
from collections.abc import Callable
from typing import TypeVar

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError

log = logging.getLogger(__name__)
T = TypeVar("T")

_FIRST_DELAY = 0.25
_LONGEST_DELAY = 5
_LONGEST_WAIT = 3600
_MOST_WAITS = 5  # in a row, as with huggingface-hub
_DAY = 86400


def with_backoff(attempt: Callable[[], T], position: Callable[[], int] = lambda: 0) -> T:
    """Repeats `attempt` after passing errors.

    Patience runs from the first error, since an attempt that hangs may take all of it, and starts anew whenever
    `position` has grown. A wait that the server asks for costs none.
    """
    patience = seconds_from("TEXTGEN_RETRY_SECONDS", 20)
    reached, deadline, delay, waits = -1, 0.0, _FIRST_DELAY, 0
    while True:
        try:
            return attempt()
        except WeightsError as error:
            if position() > reached:
                reached, deadline, delay, waits = position(), time.monotonic() + patience, _FIRST_DELAY, 0
            pause = error.wait + delay * random.uniform(0.5, 1)  # Replicas start together, and should drift apart.
            is_asked = 0 < error.wait <= _LONGEST_WAIT and waits < _MOST_WAITS
            if is_asked:
                deadline, waits = deadline + pause, waits + 1
            if error.failure.permanent or (not is_asked and time.monotonic() + pause > deadline):
                raise
            if is_asked:
                log.warning("Trying again in %.0f s, as the server asks: %s", pause, error)
            elif delay == _FIRST_DELAY:
                log.warning("Trying again: %s", error)
        time.sleep(pause)
        delay = min(delay * 2, _LONGEST_DELAY)


def seconds_from(variable: str, default: int) -> int:
    value = os.environ.get(variable) or str(default)
    if not value.isdecimal() or int(value) == 0:
        raise WeightsError(Reason.INVALID_SOURCE, f"{variable} is {value!r}: set it to 1 or more whole seconds")
    return min(int(value), _DAY)
