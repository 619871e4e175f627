"""API keys. Once keys are asked for, having none lets no one in."""

import bisect
import hashlib
import hmac
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from textgen_runtime.http.errors import ApiError

KeySource = Callable[[], Iterable[bytes]]

# Seconds after its first sight at which an unknown key counts again, in case the Secret was read before it had the key.
_RECOUNT_SECONDS = (5, 20)
_REMEMBERED_KEYS = 4096


class Keys:
    def __init__(self, source: KeySource) -> None:
        self._source = source
        self._digests: list[bytes] = []
        self.unknown = 0
        """Grows with each key that is not among ours, but not for long if one is sent again and again."""
        self._sightings: dict[bytes, tuple[float, int]] = {}  # by digest: when first seen, and the last recount

    @property
    def present(self) -> bool:
        return bool(self._digests)

    def refresh(self) -> None:
        # Stripped, because a Secret made from a file or with `echo` ends in a newline.
        self._digests = [_digest(key.strip()) for key in self._source() if key.strip()]

    def check(self, authorization: bytes | None) -> None:
        scheme, _, key = (authorization or b"").strip().partition(b" ")
        given = _digest(key.strip())
        # Digests have one length, and every one is compared, so the time taken says nothing about any key.
        matches = sum(hmac.compare_digest(given, digest) for digest in self._digests)
        if not matches or scheme.lower() != b"bearer":
            if key and not matches:
                self._count(given)
            cause = "the API key is not valid" if key else "send an API key, as `Authorization: Bearer KEY`"
            raise unauthorized(cause)

    def _count(self, digest: bytes) -> None:
        now = time.monotonic()
        since, counted = self._sightings.pop(digest, (now, -1))
        due = bisect.bisect(_RECOUNT_SECONDS, now - since)
        self.unknown += due > counted
        self._sightings[digest] = since, due
        if len(self._sightings) > _REMEMBERED_KEYS:
            del self._sightings[next(iter(self._sightings))]  # the one that has gone unsent the longest


def unauthorized(cause: str) -> ApiError:
    return ApiError("invalid_api_key", cause, headers={"www-authenticate": "Bearer"})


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
