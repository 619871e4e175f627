"""API keys, each known by its name. Once keys are asked for, having none lets no one in."""

import bisect
import hashlib
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from textgen_runtime.http.errors import ApiError
from textgen_runtime.http.exchange import Exchange
from textgen_runtime.protocol.gateway import PROOF_HEADER, PROOF_PATH, key_proof

KeySource = Callable[[], Mapping[str, bytes]]
"""Returns the keys by name."""

KEY_HEADERS = (b"authorization", b"x-api-key")
ASK_FOR_KEY = "send an API key, as `Authorization: Bearer KEY` or `x-api-key: KEY`"

_PROOF_HEADER = PROOF_HEADER.encode()
# Seconds after its first sight at which an unknown key counts again, in case the Secret was read before it had the key.
_RECOUNT_SECONDS = (5, 20)
_REMEMBERED_KEYS = 4096


class Key(NamedTuple):
    name: str
    digest: bytes


class Keys:
    def __init__(self, source: KeySource, service: Callable[[], str | None] = lambda: None) -> None:
        """`service` gives the identity that a gateway's proofs are made for, once it is known."""
        self._source = source
        self._service = service
        self._by_proof: dict[bytes, Key] = {}  # filled when first needed
        self._by_digest: dict[bytes, Key] = {}  # so the time of a look-up says nothing about any key
        self.names: list[str] = []
        self.changed_at: datetime | None = None
        self.unknown = 0
        """Grows with each key that is not among ours, but not for long if one is sent again and again."""
        self._sightings: dict[bytes, tuple[float, int]] = {}  # by digest: when first seen, and the last recount

    def refresh(self) -> bool:
        """Returns whether they have changed. A value under two names goes by the first."""
        try:
            entries = self._source()
        except OSError:  # a passing lack of descriptors or memory is no revocation
            return False
        # Stripped, because a Secret made from a file or with `echo` ends in a newline.
        keys = sorted(Key(name, _digest(value.strip())) for name, value in entries.items() if value.strip())
        by_digest, names = {key.digest: key for key in reversed(keys)}, [key.name for key in keys]
        if self.changed_at and (by_digest, names) == (self._by_digest, self.names):
            return False
        self._by_digest, self.names, self.changed_at = by_digest, names, datetime.now(UTC)
        self._by_proof = {}
        return True

    def accepts(self, key: Key) -> bool:
        return key.digest in self._by_digest

    def identify(self, exchange: Exchange) -> Key:
        headers, known = exchange.headers, self._by_digest
        if exchange.path == PROOF_PATH and (proofs := headers.get(_PROOF_HEADER)) and (service := self._service()):
            exchange.reply_headers[PROOF_HEADER] = "checked"
            self._by_proof = known = self._by_proof or {key_proof(each, service): key for each, key in known.items()}
            offered = tuple(proofs.split()[: len(KEY_HEADERS)])
        else:
            offered = offered_keys(headers)
        for each in offered:
            if key := known.get(each):
                return key
        for each in offered:
            self._count(_digest(each))
        raise unauthorized("the API key is not valid" if offered else ASK_FOR_KEY)

    def _count(self, digest: bytes) -> None:
        now = time.monotonic()
        since, counted = self._sightings.pop(digest, (now, -1))
        due = bisect.bisect(_RECOUNT_SECONDS, now - since)
        self.unknown += due > counted
        self._sightings[digest] = since, due
        if len(self._sightings) > _REMEMBERED_KEYS:
            del self._sightings[next(iter(self._sightings))]  # the one that has gone unsent the longest


def offered_keys(headers: Mapping[bytes, bytes]) -> tuple[bytes, ...]:
    """Returns their digests. Either header will do, since some clients fill the other with a placeholder."""
    scheme, _, bearer = headers.get(b"authorization", b"").strip().partition(b" ")
    given = (bearer.strip() if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b"").strip())
    return tuple([_digest(key) for key in given if key])


def unauthorized(cause: str) -> ApiError:
    return ApiError("invalid_api_key", cause, headers={"www-authenticate": "Bearer"})


def read_keys(folder: Path) -> dict[str, bytes]:
    """The entries of a mounted Secret, or none if it is missing or forbidden. Raises OSError for any other fault."""
    # The kubelet swaps `..data` atomically, then adds and removes the links beside it, and deletes the old version.
    link = folder / "..data"
    for _ in range(3):
        try:
            version = link.resolve()
            current = version if version.is_dir() else folder
            keys = {path.name: path.read_bytes() for path in current.iterdir() if path.is_file()}
            if link.resolve() == version:
                return keys
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
    return {}


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
