"""A bucket, through botocore, which finds credentials, signs, connects, and follows a bucket to its region."""

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime
from typing import Any, NamedTuple

import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.credentials import EnvProvider
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.sources import network, ranges, s3_errors
from textgen_runtime.weights.sources.authorities import BundleFile
from textgen_runtime.weights.sources.listed import FileChangedError

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_CHUNK = 2**16
_NO_HISTORY = (400, 403, 404, 405, 501)  # The keys may not list versions, or the server knows of none.


class S3Object(NamedTuple):
    key: str
    size: int
    etag: str
    version: str | None = None


class Write(NamedTuple):
    key: str
    at: datetime
    is_latest: bool
    result: S3Object | None
    """`None` for a deletion."""


class Bucket:
    def __init__(self, name: str, endpoint: str | None) -> None:
        self._name = name
        endpoint = endpoint or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
        self.endpoint = network.checked_endpoint(endpoint) if endpoint else "Amazon S3"
        self._authorities = BundleFile("AWS_CA_BUNDLE")
        self._patience = network.Patience.from_environment()
        self._signed = False
        # Left on, a pod with no keys would take its node's role, and a laptop would wait for an answer.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        with self.explained():
            session = self._session()
            self._for_answers, self._for_files = (
                self._client(session, self.endpoint if endpoint else None, seconds)
                for seconds in (self._patience.answer, self._patience.stall)
            )

    def objects(self, prefix: str, *, deep: bool = True) -> Iterator[S3Object]:
        with self.explained():
            for page in self._pages("list_objects_v2", prefix, deep):
                if "Name" not in page and "Contents" not in page:
                    raise ValueError("no listing")
                yield from (S3Object(each["Key"], each["Size"], each["ETag"]) for each in page.get("Contents", ()))

    def writes(self, prefix: str, *, deep: bool = True) -> Iterator[Write]:
        """Yields the versions and deletions that the bucket has kept, or none if it will not tell."""
        with self.explained():
            try:
                for page in self._pages("list_object_versions", prefix, deep):
                    for each in page.get("Versions", ()):
                        result = S3Object(each["Key"], each["Size"], each["ETag"], each.get("VersionId"))
                        yield Write(each["Key"], each["LastModified"], bool(each.get("IsLatest")), result)
                    for each in page.get("DeleteMarkers", ()):
                        yield Write(each["Key"], each["LastModified"], bool(each.get("IsLatest")), None)
            except exceptions.ClientError as error:
                if s3_errors.status(error) not in _NO_HISTORY or s3_errors.is_about_role(error):
                    raise

    def head(self, target: S3Object, part: int | None) -> Mapping[str, str]:
        """Returns the headers, or none for a part that the server will not tell of."""
        options = {"PartNumber": part} if part else {"ChecksumMode": "ENABLED"}
        with self.explained(target):
            try:
                reply = self._for_answers.head_object(**self._naming(target), **options)
            except exceptions.ClientError as error:
                if part and s3_errors.status(error) in (400, 416, 501):
                    return {}
                raise
        headers: Mapping[str, str] = reply["ResponseMetadata"]["HTTPHeaders"]
        return headers

    def read(self, target: S3Object, file: ModelFile, offset: int, end: int | None) -> Generator[bytes, None, None]:
        with self.explained(target):
            try:
                reply = self._for_files.get_object(**self._naming(target), **ranges.asking(file, offset, end))
                with closing(reply["Body"]) as body:
                    if reply.get("ETag", target.etag).strip('"') != target.etag.strip('"'):
                        raise FileChangedError(target.key)  # Not every server heeds the condition.
                    status, stated = reply["ResponseMetadata"]["HTTPStatusCode"], reply.get("ContentRange")
                    yield from ranges.from_offset(body.iter_chunks(_CHUNK), file, offset, status, stated)
            except exceptions.ReadTimeoutError:
                raise self._patience.stalled(file) from None

    @contextmanager
    def explained(self, target: S3Object | None = None) -> Iterator[None]:
        with network.explained(f"{self.endpoint} does not answer as an S3 server"):
            try:
                yield
            except exceptions.ClientError as error:
                if s3_errors.is_about_role(error):
                    raise s3_errors.role_refused(error) from None
                if target and s3_errors.status(error) in (404, 412):
                    raise FileChangedError(target.key) from None
                versioned = bool(target and target.version)
                raise s3_errors.refusal(error, self.endpoint, signed=self._signed, versioned=versioned) from None
            except ResponseParserError:
                raise ValueError("not XML") from None
            except (exceptions.BotoCoreError, HTTPError, OSError) as error:
                raise s3_errors.failure(error, self._url) from None

    @property
    def _url(self) -> str:
        return self.endpoint if "://" in self.endpoint else "https://s3.amazonaws.com"

    def _naming(self, target: S3Object) -> dict[str, str]:
        version = {"VersionId": target.version} if target.version else {}
        return {"Bucket": self._name, "Key": target.key, "IfMatch": target.etag, **version}

    def _pages(self, operation: str, prefix: str, deep: bool) -> Any:
        options = {} if deep else {"Delimiter": "/"}
        return self._for_answers.get_paginator(operation).paginate(Bucket=self._name, Prefix=prefix, **options)

    def _session(self) -> botocore.session.Session:
        """The session's settings also reach the client that exchanges a token for a role's keys."""
        session = botocore.session.Session()
        session.set_config_variable("ca_bundle", self._authorities.path)
        session.set_default_client_config(
            Config(
                connect_timeout=network.CONNECT_SECONDS,
                read_timeout=self._patience.answer,
                retries={"total_max_attempts": 1},
                user_agent=f"textgen botocore/{botocore.__version__}",
            )
        )
        keys = {name: network.checked_secret(name, os.getenv(name)) or "" for name in _KEYS}
        providers = session.get_component("credential_provider")
        providers.remove("env")
        providers.providers.insert(0, EnvProvider(keys))
        self._signed = session.get_credentials() is not None
        return session

    def _client(self, session: botocore.session.Session, endpoint: str | None, read_seconds: float) -> Any:
        settings: dict[str, Any] = {
            "signature_version": None if self._signed else UNSIGNED,
            "read_timeout": read_seconds,
            "response_checksum_validation": "when_required",  # It could not check a range.
            "s3": {"addressing_style": style} if (style := os.getenv("AWS_S3_ADDRESSING_STYLE")) else None,
        }
        region = os.getenv("AWS_REGION", "").strip() or session.get_config_variable("region") or "us-east-1"
        return session.create_client("s3", region, endpoint_url=endpoint, config=Config(**settings))
