"""A bucket, through botocore.

botocore finds credentials, signs, follows a bucket to its region and parses. The bytes go over the connection that all
sources share, so proxies, authorities, timeouts and their errors are the same as for a hub.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import botocore.session
import httpx2
from botocore import UNSIGNED, exceptions
from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.config import Config
from botocore.credentials import EnvProvider
from botocore.parsers import ResponseParserError

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.sources import network

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_GIVE_KEYS = network.how_to_set("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
_WRONG_REGION = (Reason.INVALID_SOURCE, "set AWS_REGION to the bucket's region")
_BAD_TOKEN = (Reason.BAD_CREDENTIALS, "renew AWS_SESSION_TOKEN and its keys")
_BY_CODE = {
    "NoSuchBucket": (Reason.MODEL_NOT_FOUND, "no such model or bucket: check model.uri and model.endpoint"),
    "InvalidAccessKeyId": (Reason.BAD_CREDENTIALS, "correct AWS_ACCESS_KEY_ID, or model.endpoint"),
    "SignatureDoesNotMatch": (Reason.BAD_CREDENTIALS, "correct AWS_SECRET_ACCESS_KEY"),
    "ExpiredToken": _BAD_TOKEN,
    "InvalidToken": _BAD_TOKEN,
    "RequestTimeTooSkewed": (Reason.BAD_CREDENTIALS, "set this machine's clock"),
    "AuthorizationHeaderMalformed": _WRONG_REGION,
    "PermanentRedirect": _WRONG_REGION,
    "InvalidObjectState": (Reason.UNUSABLE_MODEL, "an object is archived: restore it"),
}


class ObjectChangedError(Exception):
    """The object, whose key this holds, is gone or no longer has the ETag that was listed."""


class Bucket:
    def __init__(self, name: str, endpoint: str | None) -> None:
        self._name = name
        self._http = network.Client(more_roots="AWS_CA_BUNDLE", follow_redirects=False)
        endpoint = endpoint or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
        self.endpoint = network.checked_endpoint(endpoint) if endpoint else "Amazon S3"
        self._signed = False
        # Left on, a pod with no keys would take its node's role, and a laptop would wait for an answer.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        with self.explained():
            self._s3 = self._client(self.endpoint if endpoint else None)

    def objects(self, prefix: str) -> Iterator[tuple[str, int, str]]:
        """Key, size and ETag. Iterate within `explained`."""
        for page in self._s3.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix):
            if "Name" not in page and "Contents" not in page:
                raise ValueError("no listing")
            yield from ((entry["Key"], entry["Size"], entry["ETag"]) for entry in page.get("Contents", ()))

    def head(self, key: str, etag: str, part: int | None) -> Mapping[str, str]:
        """Empty for a part that the server will not tell of."""
        options = {"PartNumber": part} if part else {"ChecksumMode": "ENABLED"}
        with self.explained(key):
            try:
                reply = self._s3.head_object(Bucket=self._name, Key=key, IfMatch=etag, **options)
            except exceptions.ClientError as error:
                if part and _status(error) in (400, 416, 501):
                    return {}
                raise
        headers: Mapping[str, str] = reply["ResponseMetadata"]["HTTPHeaders"]
        return headers

    def get(self, key: str, etag: str, offset: int) -> httpx2.Response:
        """An open reply, for the caller to read and close."""
        options = {"Range": f"bytes={offset}-"} if offset else {}
        with self.explained(key):
            reply = self._s3.get_object(Bucket=self._name, Key=key, IfMatch=etag, **options)
        response: httpx2.Response = reply["Response"]
        if reply.get("ETag", etag).strip('"') != etag.strip('"'):  # Not every server heeds the condition.
            response.close()
            raise ObjectChangedError(key)
        return response

    @contextmanager
    def explained(self, key: str | None = None) -> Iterator[None]:
        with network.explained(f"{self.endpoint} does not answer as an S3 server"):
            try:
                yield
            except exceptions.ClientError as error:
                if key and _status(error) in (404, 412):
                    raise ObjectChangedError(key) from None
                raise self._refusal(error) from None
            except ResponseParserError:
                raise ValueError("not XML") from None
            except exceptions.PartialCredentialsError as error:
                raise WeightsError(Reason.BAD_CREDENTIALS, f"{error}: {_GIVE_KEYS}, or neither") from None
            except (exceptions.BotoCoreError, OSError) as error:
                raise WeightsError(Reason.INVALID_SOURCE, f"{error}: check model.uri and the AWS_* variables") from None

    def _client(self, endpoint: str | None) -> Any:
        session: Any = botocore.session.Session()  # Its stubs know no handler that returns a reply.
        session.register("before-send", self._send)
        session.register("after-call.s3.GetObject", _hand_over_response)
        keys = {name: network.checked_secret(name, os.getenv(name)) or "" for name in _KEYS}
        providers = session.get_component("credential_provider")
        providers.remove("env")
        providers.providers.insert(0, EnvProvider(keys))
        self._signed = session.get_credentials() is not None
        settings: dict[str, Any] = {
            "signature_version": None if self._signed else UNSIGNED,
            "retries": {"total_max_attempts": 1},
            "response_checksum_validation": "when_required",  # It could not check a resumed file.
            "s3": {"addressing_style": style} if (style := os.getenv("AWS_S3_ADDRESSING_STYLE")) else None,
            "user_agent": f"textgen botocore/{botocore.__version__}",
        }
        region = os.getenv("AWS_REGION", "").strip() or session.get_config_variable("region") or "us-east-1"
        return session.create_client("s3", region, endpoint_url=endpoint, config=Config(**settings))

    def _send(self, request: AWSPreparedRequest, **_: object) -> AWSResponse:
        headers = {"Accept-Encoding": "identity", **request.headers}
        timeout = network.download_timeout() if request.stream_output else self._http.timeout
        form = request.body if isinstance(request.body, str | bytes) else None  # of a request for a role's keys
        ours = self._http.build_request(request.method, request.url, headers=headers, content=form, timeout=timeout)
        response = self._http.send(ours, stream=True)
        if not (request.stream_output and response.is_success):
            response.read()
        return AWSResponse(request.url, response.status_code, response.headers, _Body(response))  # type: ignore[arg-type]

    def _refusal(self, error: exceptions.ClientError) -> WeightsError:
        code = "NoSuchBucket" if _status(error) == 404 else error.response.get("Error", {}).get("Code", "")
        if code in _BY_CODE:
            reason, remedy = _BY_CODE[code]
            return WeightsError(reason, f"{self.endpoint} answered {code}; {remedy}")
        remedy = f"{_GIVE_KEYS} to keys that have s3:ListBucket and s3:GetObject"
        headers = error.response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
        remedy = remedy if self._signed else f"no credentials were given, so {remedy}"
        return network.refused(self.endpoint, _status(error), headers.get("retry-after", ""), remedy)


class _Body:
    """A reply, as botocore expects one from urllib3."""

    def __init__(self, response: httpx2.Response) -> None:
        self.response = response

    def stream(self) -> Iterator[bytes]:
        yield self.response.content


def _hand_over_response(http_response: AWSResponse, parsed: dict[str, object], **_: object) -> None:
    parsed["Response"] = http_response.raw.response


def _status(error: exceptions.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
