"""An error as the last event of a stream that has opened with 200, in the form that its route's clients raise."""

import msgspec

from textgen_runtime.server.routes.stream import named_event


class _Error(msgspec.Struct):
    message: str = "the pod refused the request"
    type: str = "server_error"
    param: str | None = None
    code: str = "engine_error"


class ErrorBody(msgspec.Struct):
    """What the errors of every route have in common."""

    error: _Error = msgspec.field(default_factory=_Error)


def read_error(body: bytes) -> ErrorBody:
    try:
        return msgspec.json.decode(body, type=ErrorBody)
    except ValueError:
        return ErrorBody()


def error_event(path: str, body: bytes) -> bytes:
    """`body` is the error as the route would have given it before the stream opened."""
    whole = read_error(body)
    error = whole.error
    if path == "/v1/messages":
        return named_event("error", {"error": error})
    if path == "/v1/responses":
        flat = {"code": error.code, "message": error.message, "param": error.param, "sequence_number": 0}
        return named_event("error", {**flat, "error": error})
    return b"data: %b\n\n" % msgspec.json.encode(whole)
