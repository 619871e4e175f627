"""The one error that leaves this package. Its text ends up in status and Events, so it is scrubbed when it is made."""

import os
import re

from textgen_runtime.protocol.weights import Failure, Reason

_SECRET_VARIABLE = re.compile(r"TOKEN|SECRET|PASSWORD|ACCESS_KEY")
_SHORTEST_SECRET = 8  # Variables such as TOKENIZERS_PARALLELISM=false match by name.


class WeightsError(Exception):
    """A failure that the user can act on: the cause, then the remedy."""

    def __init__(self, reason: Reason, message: str, *, wait: float = 0) -> None:
        self.reason = reason
        self.wait = wait  # seconds before which another try is useless, such as a Retry-After
        self.failure = Failure.of(reason, redact(message))
        super().__init__(self.failure.message)


def redact(text: str) -> str:
    """Removes credentials and signed queries from URLs, and the values of secret variables from anywhere."""
    text = re.sub(r"(?<=://)\S*@(?!sha256:[0-9a-f]{64})", "", text)  # In oci://, an @ also comes before a digest.
    text = re.sub(r"(https?://[^\s?]*)\?\S*", r"\1", text)
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(value.strip()) >= _SHORTEST_SECRET:
            text = text.replace(value.strip(), "***")
    return text.encode(errors="replace").decode()
