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
_DAY = 86400


def with_backoff(attempt: Callable[[], T], position: Callable[[], int] = lambda: 0) -> T:
    """Repeats `attempt` after passing errors. Patience starts anew whenever `position` has grown."""
    patience = seconds_from("TEXTGEN_RETRY_SECONDS", 20)
    reached, deadline, delay = position(), time.monotonic() + patience, _FIRST_DELAY
    while True:
        try:
            return attempt()
        except WeightsError as error:
            if position() > reached:
                reached, deadline, delay = position(), time.monotonic() + patience, _FIRST_DELAY
            pause = max(error.wait, delay * random.uniform(0.5, 1))  # Replicas start together, and should drift apart.
            if error.failure.permanent or time.monotonic() + pause > deadline:
                raise
            if delay == _FIRST_DELAY:
                log.warning("Trying again: %s", error)
        time.sleep(pause)
        delay = min(delay * 2, _LONGEST_DELAY)


def seconds_from(variable: str, default: int) -> int:
    value = os.environ.get(variable) or str(default)
    if not value.isdecimal() or int(value) == 0:
        raise WeightsError(Reason.INVALID_SOURCE, f"{variable} is {value!r}: set it to 1 or more whole seconds")
    return min(int(value), _DAY)
