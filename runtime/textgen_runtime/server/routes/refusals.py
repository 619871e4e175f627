"""The wording that all dialects share for a field that is missing, or that cannot be honoured."""

from typing import TypeVar

from textgen_runtime.http.errors import ApiError, quoted

T = TypeVar("T")


def required(value: T | None, field: str) -> T:
    """For a field that only some kinds of object must have."""
    if value is None:
        raise ApiError("invalid_request", f"{field}: required", field)
    return value


def unsupported(field: str, remedy: str, value: str | None = None) -> ApiError:
    subject = field if value is None else f"{field} {quoted(value)}"
    return ApiError("unsupported_parameter", f"{subject} is not supported: {remedy}", field)
