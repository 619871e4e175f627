"""Every error that a caller can get, in the one shape that all routes and engines share."""

from typing import Literal

Code = Literal[
    "invalid_request",
    "invalid_constraint",
    "unsupported_parameter",
    "context_length_exceeded",
    "unknown_preset",
    "invalid_api_key",
    "origin_not_allowed",
    "model_not_found",
    "not_found",
    "method_not_allowed",
    "request_too_large",
    "constraint_violation",
    "overloaded",
    "rate_limit_exceeded",
    "internal_error",
    "engine_error",
    "not_ready",
    "timeout",
]

STATUS_AND_TYPE: dict[Code, tuple[int, str]] = {
    "invalid_request": (400, "invalid_request_error"),
    "invalid_constraint": (400, "invalid_request_error"),
    "unsupported_parameter": (400, "invalid_request_error"),
    "context_length_exceeded": (400, "invalid_request_error"),
    "unknown_preset": (400, "invalid_request_error"),
    "invalid_api_key": (401, "authentication_error"),
    "origin_not_allowed": (403, "permission_error"),
    "model_not_found": (404, "invalid_request_error"),
    "not_found": (404, "invalid_request_error"),
    "method_not_allowed": (405, "invalid_request_error"),
    "request_too_large": (413, "invalid_request_error"),
    "constraint_violation": (422, "invalid_response_error"),
    "overloaded": (429, "rate_limit_error"),
    "rate_limit_exceeded": (429, "rate_limit_error"),
    "internal_error": (500, "server_error"),
    "engine_error": (502, "server_error"),
    "not_ready": (503, "server_error"),
    "timeout": (504, "server_error"),
}


class ApiError(Exception):
    """The message may quote the request, so it goes to the caller and never into a log."""

    def __init__(self, code: Code, message: str, param: str | None = None, headers: dict[str, str] | None = None):
        super().__init__(message)
        self.code = code
        self.message = message
        self.param = param
        self.headers = headers or {}

    @property
    def status(self) -> int:
        return STATUS_AND_TYPE[self.code][0]

    def body(self) -> dict[str, dict[str, str | None]]:
        kind = STATUS_AND_TYPE[self.code][1]
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}


def overloaded(cause: str) -> ApiError:
    return ApiError("overloaded", cause, headers={"retry-after": "1"})


def not_ready(cause: str, param: str | None = None) -> ApiError:
    return ApiError("not_ready", cause, param, {"retry-after": "5"})


def quoted(text: str, limit: int = 80) -> str:
    """A user's text as it appears in a message."""
    return repr(text if len(text) <= limit else text[:limit] + "…")
