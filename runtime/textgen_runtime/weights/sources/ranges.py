"""Asking an HTTP server for a part of a file, and making sure that it sent that part."""

import re
from collections.abc import Iterable, Iterator

from textgen_runtime.weights.files import ModelFile


def asking(file: ModelFile, offset: int, end: int | None) -> dict[str, str]:
    """Returns the Range header, or none for a whole file."""
    end = file.size if end is None else end
    return {"Range": f"bytes={offset}-{end - 1}"} if offset or end < file.size else {}


def from_offset(
    chunks: Iterable[bytes], file: ModelFile, offset: int, status: int, content_range: str | None
) -> Iterator[bytes]:
    """Yields a reply's body from `offset` on. A mirror may ignore the range, and send the whole file."""
    start = 0
    if status == 206:
        stated = re.fullmatch(r"bytes (\d{1,20})-\d+/(\d+|\*)", (content_range or "").strip())
        start = int(stated[1]) if stated else offset
        if start > offset or (stated and stated[2] not in ("*", str(file.size))):
            raise file.arrived_damaged()
    skip = offset - start
    for chunk in chunks:
        if skip < len(chunk):
            yield chunk[skip:]
        skip = max(0, skip - len(chunk))
