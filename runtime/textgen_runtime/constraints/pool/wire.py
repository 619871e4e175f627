"""What the server, the fork server and the workers say to each other.

All three run the same installed code and share only private socket pairs, so the format has no version, and
pickle is safe.
"""

import pickle
import struct
from typing import Literal, NamedTuple

# To the fork server: a worker's number. With a socket attached it means "fork", without one "kill".
ORDER = struct.Struct("!Q")
# Between the server and a worker: the length of the pickle that follows. A worker's first is its process id.
HEADER = struct.Struct("!I")


Outcome = Literal["returned", "refused", "broke"]
"""If refused, the value is a ConstraintError's message. If broke, it says how, and holds none of the caller's text."""


class Reply(NamedTuple):
    """Is sent as a plain tuple, since pickle imports each class that it meets."""

    outcome: Outcome
    value: object
    cpu_seconds: float  # in the worker's life so far
    bloated: bool  # the worker has grown, and should not be kept


def frame(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(body)) + body
