"""A message's parts, in any dialect, joined into its text and its images."""

from collections.abc import Iterable

from msgspec import structs

from textgen_runtime.http.errors import ApiError, quoted
from textgen_runtime.server.request import Image, Message

Piece = str | Image


def image(source: str, field: str) -> Image:
    """An image that has yet to get its place in a message."""
    return Image(source, 0, field)


def filled(message: Message, pieces: Iterable[Piece]) -> Message:
    """The message with these pieces as its content. A line break parts two texts that no image stands between."""
    texts: list[str] = []
    images: list[Image] = []
    length, after_text = 0, False
    for piece in pieces:
        if isinstance(piece, Image):
            images.append(structs.replace(piece, at=length))
        else:
            texts.append(f"\n{piece}" if after_text else piece)
            length += len(texts[-1])
        after_text = isinstance(piece, str)
    return structs.replace(message, content="".join(texts), images=images)


def unreadable(kind: str, field: str) -> ApiError:
    cause = f"{field} has the type {quoted(kind)}, which this service cannot read: send text or an image"
    return ApiError("unsupported_parameter", cause, field)


def stored_image(field: str) -> ApiError:
    cause = f"{field} names a file_id, and this service stores no files: send the image's bytes in base64"
    return ApiError("unsupported_parameter", cause, field)
