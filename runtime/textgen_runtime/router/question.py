"""The little that a router reads of a request's body: the model, whether it streams, and how its prompt begins.

Texts are hashed as the JSON spells them, and all but the first few messages are only skipped over. A body that cannot
be read is routed all the same, since the front has the better words for what is wrong with it.
"""

from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

import msgspec
from msgspec import Raw, Struct

from textgen_runtime.server.routes import body as body_reader
from textgen_runtime.server.routes.anthropic.blocks import BILLING_LINE
from textgen_runtime.server.routes.route import Route

# A message's opening is this long. A shorter text saves too little in a cache to choose a pod by it.
_OPENING_BYTES = 512
# A raw prompt has no first message, and grows with each turn, so this much of it stands for its conversation.
_RAW_PROMPT_BYTES = 4096
_SYSTEM_ROLES = ("system", "developer")
_BILLING_LINE = f'"{BILLING_LINE}'.encode()  # which differs in each request, and which the front drops
_ABSENT = Raw(b"")


class Question(NamedTuple):
    model: str | None = None
    """As it was given, with any `@preset`."""
    stream: bool = False
    conversation: int = 0
    """A hash of the model, the system prompt and the first user message, and so the same in every turn."""
    openings: tuple[int, ...] = ()
    """Hashes of the beginnings that it may share with other conversations, the shortest first."""
    has_prompt: bool = False
    """False where nothing is generated, so that no pod's cache makes a difference."""
    continues: bool = False
    """The model has answered in it before."""


class _Body(Struct, gc=False):
    model: str | None = None
    stream: bool | None = None
    system: Raw = _ABSENT
    instructions: Raw = _ABSENT
    messages: Raw = _ABSENT
    input: Raw = _ABSENT
    prompt: Raw = _ABSENT
    text: Raw = _ABSENT
    input_ids: Raw = _ABSENT


class _Named(Struct, gc=False):
    model: str | None = None


class _Message(Struct, gc=False):
    role: str = ""
    content: Raw = _ABSENT


class _Part(Struct, gc=False):
    """Without `cache_control`, which clients move from turn to turn."""

    text: Raw = _ABSENT
    image_url: Raw = _ABSENT
    source: Raw = _ABSENT


# The first entries of an array. A list of them all would cost an object for each, however many there are.
_Leading = msgspec.defstruct("_Leading", [(f"at{n}", Raw, _ABSENT) for n in range(12)], array_like=True, gc=False)

_body = msgspec.json.Decoder(_Body, strict=False).decode
_message = msgspec.json.Decoder(_Message).decode
_part = msgspec.json.Decoder(_Part).decode
_leading = msgspec.json.Decoder(_Leading).decode


def read(route: Route | None, data: bytes) -> Question:
    try:
        body = _body(data)
    except (ValueError, RecursionError):
        return Question()
    stream = bool(body.stream and route and route.streams)
    if not (route and route.task == "generate"):
        return Question(body.model, stream, crc32(data))
    try:
        system, first, continues = _beginning(body)
    except (ValueError, RecursionError):
        return Question(body.model, stream)
    of_model = crc32((body.model or "").partition("@")[0].encode())
    of_system = crc32(system, of_model)
    # A system prompt may end in what differs from one conversation to the next, such as the time or the user's name.
    openings = [crc32(system[:_OPENING_BYTES], of_model), of_system] if len(system) > _OPENING_BYTES else []
    if len(first) > _OPENING_BYTES:
        openings.append(crc32(first[:_OPENING_BYTES], of_system))
    return Question(body.model, stream, crc32(first, of_system), tuple(openings), True, continues)


def model_named(data: bytes) -> str | None:
    """Raises the error that a pod would for a body that cannot be read."""
    return body_reader.read(data.removeprefix(b"\xef\xbb\xbf"), _Named).model


def _beginning(body: _Body) -> tuple[bytes, bytes, bool]:
    """Returns the system prompt, the first user message, and whether anything follows that."""
    system = _text(body.system or body.instructions)
    if not (turns := body.messages or body.input):
        return system, bytes(memoryview(body.prompt or body.text or body.input_ids)[:_RAW_PROMPT_BYTES]), False
    if not _is_array(turns):
        return system, bytes(turns), False
    messages = map(_message, _entries(turns))
    for message in messages:
        if message.role in _SYSTEM_ROLES:
            system += _text(message.content)
        elif message.role == "user":
            return system, _text(message.content), any(each.role != "user" for each in messages)
    return system, b"", False


def _text(content: Raw) -> bytes:
    """The same bytes for a string as for a list of one part that holds it."""
    if not _is_array(content):
        return bytes(content)
    parts = (bytes(part.text or part.image_url or part.source) for part in map(_part, _entries(content)))
    return b"".join(part for part in parts if not part.startswith(_BILLING_LINE))


def _entries(array: Raw) -> Iterator[Raw]:
    return filter(None, msgspec.structs.astuple(_leading(array)))


def _is_array(value: Raw) -> bool:
    return bool(value) and memoryview(value)[0] == ord("[")
