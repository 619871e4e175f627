"""`s3://bucket/prefix`: Amazon S3, or a server that speaks its protocol.

Each read is conditional on the ETag that was listed, so a resumed download never joins halves of two objects.
"""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from textgen_runtime.protocol.weights import ModelRequest, Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.selection import may_be_needed
from textgen_runtime.weights.sources import network
from textgen_runtime.weights.sources.listed import Entry, Listing
from textgen_runtime.weights.sources.s3_client import Bucket, ObjectChangedError
from textgen_runtime.weights.sources.s3_hashes import with_hash

_MOST_OBJECTS = 10_000
_THREADS = 8


class S3:
    folder = None

    def __init__(self, request: ModelRequest) -> None:
        name, _, prefix = request.uri.removeprefix("s3://").rstrip("/").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""  # Without the slash, models/qwen would take models/qwen-awq too.
        self._listing = Listing(request.revision, self._entries)
        if self._listing.branch:
            message = f"a bucket has no branch {self._listing.branch!r}: remove model.revision"
            raise WeightsError(Reason.INVALID_SOURCE, message)
        self._bucket = Bucket(name, request.endpoint)

    def resolve(self) -> str:
        return self._listing.resolve()

    def files(self, revision: str) -> list[ModelFile]:
        def described(entry: Entry) -> ModelFile:
            if not may_be_needed(entry.file.path):
                return entry.file
            key = self._prefix + entry.file.path
            return with_hash(entry.file, lambda part: self._bucket.head(key, entry.mark, part))

        try:
            with ThreadPoolExecutor(_THREADS) as pool:
                return list(pool.map(described, self._listing.at(revision).values()))
        except ObjectChangedError as error:
            raise self._changed(revision, error) from None

    def read(self, revision: str, file: ModelFile, offset: int = 0) -> Generator[bytes, None, None]:
        etag = self._listing.at(revision)[file.path].mark
        try:
            with closing(self._bucket.get(self._prefix + file.path, etag, offset)) as response:
                yield from network.body(response, file, offset)
        except ObjectChangedError as error:
            raise self._changed(revision, error) from None

    def _changed(self, revision: str, error: ObjectChangedError) -> WeightsError:
        self._listing.check_again(revision)
        return network.listed_but_absent(self._bucket.endpoint, str(error))

    def _entries(self) -> list[Entry]:
        entries = []
        with self._bucket.explained():
            for count, (key, size, etag) in enumerate(self._bucket.objects(self._prefix)):
                if count == _MOST_OBJECTS:
                    message = f"it holds over {_MOST_OBJECTS:,} objects: name the prefix that holds config.json"
                    raise WeightsError(Reason.UNUSABLE_MODEL, message)
                if not key.endswith("/"):  # Consoles make an empty object for each folder.
                    entries.append(Entry(ModelFile(path=key.removeprefix(self._prefix), size=size), etag))
        if not entries:
            message = f"no such model at {self._bucket.endpoint}: name the prefix that holds config.json"
            raise WeightsError(Reason.MODEL_NOT_FOUND, message)
        return entries
