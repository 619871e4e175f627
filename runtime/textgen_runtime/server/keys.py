"""API keys. Once keys are asked for, having none lets no one in."""

import hashlib
import hmac
from collections.abc import Callable, Iterable
from pathlib import Path

from textgen_runtime.http.errors import ApiError

KeySource = Callable[[], Iterable[bytes]]


class Keys:
    def __init__(self, source: KeySource) -> None:
        self._source = source
        self._digests: list[bytes] = []
        self.unknown = 0
        """How many requests have brought a key that is not among ours."""

    def refresh(self) -> None:
        # Stripped, because a Secret made from a file or with `echo` ends in a newline.
        self._digests = [_digest(key.strip()) for key in self._source() if key.strip()]

    def check(self, authorization: bytes | None) -> None:
        scheme, _, key = (authorization or b"").strip().partition(b" ")
        given = _digest(key.strip())
        # Digests have one length, and every one is compared, so the time taken says nothing about any key.
        matches = sum(hmac.compare_digest(given, digest) for digest in self._digests)
        if not matches or scheme.lower() != b"bearer":
            self.unknown += bool(key and not matches)
            cause = "the API key is not valid" if key else "send an API key, as `Authorization: Bearer KEY`"
            raise ApiError("invalid_api_key", cause, headers={"www-authenticate": "Bearer"})


def read_keys(folder: Path) -> list[bytes]:
    """The values of a mounted Secret, or none if it cannot be read."""
    # The kubelet swaps `..data` atomically, and only then adds and removes the links beside it.
    current = folder / "..data" if (folder / "..data").is_dir() else folder
    for _ in range(2):  # the folder that `..data` named may go while it is read
        try:
            return [path.read_bytes() for path in current.iterdir() if path.is_file()]
        except OSError:
            continue
    return []


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
