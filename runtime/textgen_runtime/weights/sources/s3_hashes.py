"""Which hash of an S3 object can be checked.

An ETag is never a SHA-256. It is the object's MD5, or for an upload in parts the MD5 of the parts' MD5s, but only under
conditions that its headers tell. Where they leave doubt there is no hash, since a wrong one would refuse a sound file.
"""

import base64
import os
import re
from collections.abc import Callable, Mapping

from textgen_runtime.weights.files import ModelFile

Head = Callable[[int | None], Mapping[str, str]]
"""The headers of the object, or of one of its parts, by lower-case name."""

_SHA256 = re.compile(r"[A-Za-z0-9+/]{43}=")
_GOOGLE = frozenset({"x-goog-hash", "x-goog-component-count", "x-goog-generation", "x-guploader-uploadid"})
_GOOGLE_MD5 = re.compile(r"md5=([A-Za-z0-9+/]{22}==)")
_MD5 = re.compile(r'"?(?P<digest>[0-9a-f]{32})(-(?P<parts>[1-9][0-9]{0,4}))?"?')  # Alibaba's OSS writes capitals.


def with_hash(file: ModelFile, head: Head) -> ModelFile:
    headers = head(None)
    etag, sha256 = headers.get("etag", ""), headers.get("x-amz-checksum-sha256", "")
    if _SHA256.fullmatch(sha256) and "-" not in etag:  # Of an upload in parts, it is a hash of hashes.
        return file.model_copy(update={"digest": base64.b64decode(sha256).hex()})
    if not _GOOGLE.isdisjoint(headers):  # A composite object has no MD5, though its ETag looks like one.
        stated = _GOOGLE_MD5.search(headers.get("x-goog-hash", ""))
        digest = base64.b64decode(stated[1]).hex() if stated else None
        return file.model_copy(update={"algorithm": "etag", "digest": digest})
    md5 = _MD5.fullmatch(etag)
    if not md5 or not _etags_are_md5(headers) or os.getenv("TEXTGEN_S3_ETAGS") == "opaque":
        return file
    part_size = _part_size(file.size, int(md5["parts"]), head) if md5["parts"] else None
    if md5["parts"] and not part_size:
        return file
    return file.model_copy(update={"algorithm": "etag", "digest": md5["digest"], "part_size": part_size})


def _etags_are_md5(headers: Mapping[str, str]) -> bool:
    if headers.get("x-amz-storage-class") == "EXPRESS_ONEZONE":
        return False
    encryption = headers.get("x-amz-server-side-encryption")
    return encryption is None or (encryption == "AES256" and headers.get("server") == "AmazonS3")


def _part_size(size: int, parts: int, head: Head) -> int | None:
    """Clients cut an upload into equal parts and a rest. Nothing obliges them to, so the sizes must add up."""
    if parts == 1:
        return size
    first, last = (int(head(part).get("content-length", 0)) for part in (1, parts))
    return first if 0 < last <= first and first * (parts - 1) + last == size else None
