"""What botocore's errors mean, and what to do about each."""

import re

from botocore import exceptions
from urllib3.exceptions import HTTPError, ProxySchemeUnknown

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.sources import network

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
    "RequestTimeout": (Reason.HUB_UNREACHABLE, "check the network"),
}
_STS_PASSING = (Reason.HUB_UNREACHABLE, "wait, or check that it can reach the cluster's OIDC provider")
_BY_STS_CODE = {
    "InvalidIdentityToken": (Reason.BAD_CREDENTIALS, "register the cluster's OIDC provider, with the token's audience"),
    "ExpiredTokenException": (Reason.BAD_CREDENTIALS, "renew the token in AWS_WEB_IDENTITY_TOKEN_FILE"),
    "IDPCommunicationError": _STS_PASSING,
    "Throttling": (Reason.HUB_UNREACHABLE, "wait"),
}
_TRUST_POLICY = (
    Reason.BAD_CREDENTIALS,
    "check AWS_ROLE_ARN, and that the role's trust policy names this identity (on a cluster, the service account)",
)
_NO_CONNECTION = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError)


def status(error: exceptions.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def is_about_role(error: exceptions.ClientError) -> bool:
    """botocore asks STS for a role's keys in the middle of a call to S3, so both fail in the same place."""
    return error.operation_name.startswith("AssumeRole")


def role_refused(error: exceptions.ClientError) -> WeightsError:
    code = _code(error)
    is_passing = status(error) == 429 or status(error) >= 500
    reason, remedy = _BY_STS_CODE.get(code, _STS_PASSING if is_passing else _TRUST_POLICY)
    return WeightsError(reason, f"STS gives no keys for the role ({code or status(error)}): {remedy}")


def refusal(error: exceptions.ClientError, endpoint: str, *, signed: bool, versioned: bool) -> WeightsError:
    code = "NoSuchBucket" if status(error) == 404 else _code(error)
    if code in _BY_CODE:
        reason, remedy = _BY_CODE[code]
        return WeightsError(reason, f"{endpoint} answered {code}; {remedy}")
    rights = "s3:GetObjectVersion, as the files have changed since" if versioned else "s3:ListBucket and s3:GetObject"
    remedy = f"{'' if signed else 'no credentials were given, so '}{_GIVE_KEYS} to keys that have {rights}"
    headers = error.response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return network.refused(endpoint, status(error), headers, remedy)


def failure(error: Exception, endpoint: str) -> WeightsError:
    """Explains an error that is no server's answer."""
    details = getattr(error, "kwargs", {})
    cause = details.get("error") or error
    if isinstance(cause, ProxySchemeUnknown):
        return network.invalid_proxy()
    if isinstance(error, _NO_CONNECTION):
        # urllib3 words an error as "<the connection>: what happened".
        text = re.sub(r"<[^>]*>[:,] |\w+Connection\w*\([^)]*\)[:,] ", "", str(cause))
        return network.no_answer(details.get("endpoint_url") or endpoint, text)
    if isinstance(error, exceptions.PartialCredentialsError):
        return WeightsError(Reason.BAD_CREDENTIALS, f"{error}: {_GIVE_KEYS}, or neither")
    if isinstance(error, exceptions.CredentialRetrievalError):
        message = f"the credential provider {details.get('provider')} gives no keys: mend it, or {_GIVE_KEYS}"
        return WeightsError(Reason.BAD_CREDENTIALS, message)
    return WeightsError(Reason.INVALID_SOURCE, f"{error}: check model.uri and the AWS_* variables")


def _code(error: exceptions.ClientError) -> str:
    """Returns the code only if it is a plain word, since a server's free text could repeat a secret."""
    code = error.response.get("Error", {}).get("Code") or ""
    return code if re.fullmatch("[A-Za-z]{1,64}", code) else ""
