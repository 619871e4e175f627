"""Checks a request's images, by their headers alone, and writes each as a `data:` URL of our own.

An engine fetches any other URL and opens files, so nothing that a caller wrote reaches it but checked base64.
"""

import asyncio
import binascii
import io
import re
import warnings

from msgspec import structs

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.request import Image, Message

MAX_IMAGES = 32
MAX_BYTES = 10 * 2**20
MAX_PIXELS = 36_000_000
MAX_PIXELS_IN_ALL = 4 * MAX_PIXELS  # a small file may hold many, and the engine decodes them all at once

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_DATA_URL = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)
_ANY_URL = re.compile(r"\s*[a-z][a-z0-9+.-]{0,30}:", re.IGNORECASE)
_AS_BYTES = "send the image's bytes, as data:image/png;base64,..."


async def checked(messages: list[Message], takes_images: bool | None) -> list[Message]:
    """For messages that have at least one image."""
    images = [image for message in messages for image in message.images]
    if takes_images is False:
        cause = f"{images[0].field} is an image, and this service takes only text"
        remedy = "images need a vision model in model.uri, with engine.name vllm or sglang"
        raise ApiError("unsupported_parameter", f"{cause}: {remedy}", images[0].field)
    if len(images) > MAX_IMAGES:
        raise _refused(images[MAX_IMAGES], f"is one too many: a request may have {MAX_IMAGES} images")
    return await asyncio.to_thread(_all_checked, messages)


def _all_checked(messages: list[Message]) -> list[Message]:
    checked, pixels = [], 0
    for message in messages:
        images = []
        for image in message.images:
            data = _decoded(image)
            media_type, size = _header(image, data)
            if (pixels := pixels + size) > MAX_PIXELS_IN_ALL:
                raise _refused(image, f"takes the request past {MAX_PIXELS_IN_ALL:,} pixels: scale the images down")
            encoded = binascii.b2a_base64(data, newline=False).decode()
            images.append(structs.replace(image, source=f"data:{media_type};base64,{encoded}"))
        checked.append(structs.replace(message, images=images))
    return checked


def _decoded(image: Image) -> bytes:
    opening = _DATA_URL.match(image.source)
    if not opening and _ANY_URL.match(image.source):
        raise _refused(image, f"is not a base64 data: URL, and this service fetches nothing: {_AS_BYTES}")
    try:
        encoded = image.source[opening.end() if opening else 0 :].encode("ascii").translate(None, b" \t\r\n")
        data = binascii.a2b_base64(encoded + b"=" * (-len(encoded) % 4), strict_mode=True)
    except ValueError:
        raise _refused(image, f"is not valid base64: {_AS_BYTES}") from None
    if len(data) > MAX_BYTES:
        raise _refused(image, f"has {len(data):,} bytes, and the limit is {MAX_BYTES:,}: compress it or scale it down")
    return data


def _header(image: Image, data: bytes) -> tuple[str, int]:
    """Returns the media type and the number of pixels."""
    from PIL import Image as pillow

    warnings.simplefilter("error", pillow.DecompressionBombWarning)
    too_large = f"the limit of {MAX_PIXELS:,} pixels: scale it down"
    try:
        with pillow.open(io.BytesIO(data), formats=_FORMATS) as opened:
            kind, (width, height) = opened.format or "", opened.size
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
        raise _refused(image, f"is far past {too_large}") from None
    except (OSError, ValueError):
        raise _refused(image, "cannot be read as a PNG, JPEG, WebP or GIF image") from None
    if width * height > MAX_PIXELS:
        raise _refused(image, f"is {width} by {height}, which is past {too_large}")
    return f"image/{kind.lower() if kind in _FORMATS else 'jpeg'}", width * height  # a phone's JPEG opens as MPO


def _refused(image: Image, problem: str) -> ApiError:
    return ApiError("invalid_request", f"{image.field} {problem}", image.field)
