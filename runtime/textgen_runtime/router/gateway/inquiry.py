"""Asking one service whether it knows a caller's key, and for its models. It is sent a proof, and never the key."""

from enum import Enum, auto
from typing import NamedTuple

import msgspec

from textgen_runtime.http.client import Response
from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.gateway import PROOF_HEADER, PROOF_PATH, Backend, key_proof
from textgen_runtime.router.gateway.calls import CLOSE, Calls

_PROOF_HEADER = PROOF_HEADER.encode()
_LONGEST_LIST = 2**20

Credentials = tuple[bytes, ...]
"""The digests of the keys that a request carries."""
NO_KEY: Credentials = ()


class Verdict(Enum):
    ACCEPTED = auto()
    REFUSED = auto()
    UNCHECKED = auto()
    """It asks for a key and does not know of proofs, as a pod of 0.1.0."""
    SILENT = auto()


class Card(NamedTuple):
    """One entry of /v1/models, as the service wrote it."""

    id: str
    json: msgspec.Raw


class Answer(NamedTuple):
    verdict: Verdict
    cards: tuple[Card, ...] = ()
    by_key: bool = False
    """It was the key that let the caller in, and not that the service is open to all."""


SILENCE, REFUSAL = Answer(Verdict.SILENT), Answer(Verdict.REFUSED)


class _List(msgspec.Struct):
    data: list[msgspec.Raw]


class _Entry(msgspec.Struct):
    id: str


async def inquire(calls: Calls, backend: Backend, caller: Credentials) -> Answer:
    proofs = b" ".join(key_proof(digest, backend.identity) for digest in caller)
    fields = CLOSE + (b"%b: %b\r\n" % (_PROOF_HEADER, proofs) if proofs else b"")
    try:
        async with calls.to(backend, lambda client: client.request(b"GET", PROOF_PATH.encode(), fields, b"")) as reply:
            checked = _PROOF_HEADER in reply.headers
            if reply.status == 401:
                return REFUSAL if checked or not caller else Answer(Verdict.UNCHECKED)
            # A pod from before `auth` was added lets anyone in, which says nothing of the key.
            if checked or (reply.status == 200 and backend.keys is None):
                return Answer(Verdict.ACCEPTED, await _cards(reply), by_key=checked)
    except (OSError, ValueError, RecursionError, ApiError):
        pass
    return SILENCE


async def _cards(reply: Response) -> tuple[Card, ...]:
    if reply.status != 200 or int(reply.headers.get(b"content-length", _LONGEST_LIST)) >= _LONGEST_LIST:
        return ()
    entries = msgspec.json.decode(await reply.read_all(), type=_List).data
    return tuple(Card(msgspec.json.decode(each, type=_Entry).id, each) for each in entries)
