"""`s3://bucket/prefix`: Amazon S3, or a server that speaks its protocol.

Each read is conditional on the ETag that was listed, so a download never joins parts of two objects.
"""

import re
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

from textgen_runtime.protocol.weights import ModelRequest, Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.selection import TEMPLATES_FOLDER, may_be_needed
from textgen_runtime.weights.sources import network
from textgen_runtime.weights.sources.listed import Entry, FileChangedError, ListedSource, Snapshot
from textgen_runtime.weights.sources.s3_client import Bucket, S3Object
from textgen_runtime.weights.sources.s3_hashes import with_hash
from textgen_runtime.weights.sources.s3_versions import earlier_states

_MOST_OBJECTS = 10_000
_THREADS = 8
_NESTED_WEIGHTS = re.compile(r"/.*\.(safetensors|bin|ckpt|index\.json)$")
_MOST_NESTED_STATES = 100


class S3(ListedSource):
    to_keep_history = "; with bucket versioning and s3:ListBucketVersions, a revision outlives such a change"

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        name, _, prefix = request.uri.removeprefix("s3://").rstrip("/").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""  # Without the slash, models/qwen would take models/qwen-awq too.
        if self.branch:
            raise WeightsError(Reason.INVALID_SOURCE, f"a bucket has no branch {self.branch!r}: remove model.revision")
        self._bucket = Bucket(name, request.endpoint)
        self.server = self.endpoint = self._bucket.endpoint

    def files(self, revision: str) -> list[ModelFile]:
        try:
            return self._with_hashes(self.at(revision))
        except FileChangedError:
            self.forget()
        try:
            return self._with_hashes(self.at(revision))
        except FileChangedError as error:
            raise network.listed_but_absent(self.endpoint, str(error)) from None

    def read_entry(self, entry: Entry, offset: int, end: int | None) -> Generator[bytes, None, None]:
        return self._bucket.read(self._object(entry), entry.file, offset, end)

    def list_present(self) -> Snapshot:
        objects = list(islice(self._bucket.objects(self._prefix), _MOST_OBJECTS + 1))
        if len(objects) > _MOST_OBJECTS:
            objects = self._without_subfolders()
        if not (snapshot := self._snapshot(objects)):
            message = f"no such model at {self.endpoint}: name the prefix that holds config.json"
            raise WeightsError(Reason.MODEL_NOT_FOUND, message)
        return snapshot

    def list_earlier(self, commit: str | None) -> Iterator[Snapshot]:
        writes = list(islice(self._bucket.writes(self._prefix), _MOST_OBJECTS + 1))
        if len(writes) > _MOST_OBJECTS:
            folders = (self._bucket.writes(prefix, deep=False) for prefix in self._own_folders())
            writes = [write for folder in folders for write in islice(folder, _MOST_OBJECTS)]
        needed = [write for write in writes if may_be_needed(write.key.removeprefix(self._prefix))]
        # A training run writes checkpoints in subfolders without end, and few models have their shards in one.
        own = [write for write in needed if not _NESTED_WEIGHTS.search(write.key.removeprefix(self._prefix))]
        nested = islice(earlier_states(needed), _MOST_NESTED_STATES if len(own) < len(needed) else 0)
        return map(self._snapshot, chain(earlier_states(own), nested))

    def _without_subfolders(self) -> list[S3Object]:
        """A training run may write any number of objects below a model, and they are not its own."""
        folders = (self._bucket.objects(prefix, deep=False) for prefix in self._own_folders())
        objects = [each for folder in folders for each in islice(folder, _MOST_OBJECTS + 1)]
        config = self._prefix + self._request.format.config_file
        if len(objects) > _MOST_OBJECTS or all(each.key != config for each in objects):
            message = f"it holds over {_MOST_OBJECTS:,} objects: name the prefix that holds config.json"
            raise WeightsError(Reason.UNUSABLE_MODEL, message)
        return objects

    def _own_folders(self) -> tuple[str, str]:
        return self._prefix, f"{self._prefix}{TEMPLATES_FOLDER}/"

    def _snapshot(self, objects: list[S3Object]) -> Snapshot:
        named = ((each.key.removeprefix(self._prefix), each) for each in objects)
        with self._bucket.explained():
            return {
                path: Entry(ModelFile(path=path, size=each.size), each.etag, each.version)
                for path, each in named
                # Consoles make an empty object for each folder, and a log may have a doubled slash in its key.
                if all(path.split("/")) or may_be_needed(path)
            }

    def _with_hashes(self, snapshot: Snapshot) -> list[ModelFile]:
        served = self.served(snapshot)

        def described(entry: Entry) -> ModelFile:
            if entry.file.path not in served:
                return entry.file
            return with_hash(entry.file, lambda part: self._bucket.head(self._object(entry), part))

        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(described, snapshot.values()))

    def _object(self, entry: Entry) -> S3Object:
        return S3Object(self._prefix + entry.file.path, entry.file.size, entry.mark, entry.version)
