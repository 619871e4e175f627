"""spec.model: which model, and how to reach it."""

import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from textgen_crds.base import Model, cel
from textgen_crds.core import Env, ObjectName, SecretRef
from textgen_crds.uri import IN_CLUSTER, advice, is_model_uri

_NO_VERSIONS = "revision and endpoint do not apply to a pvc:// model"

ENDPOINT = r"^https?://[^\s/@]+(/[^\s]*)?$"
SOURCE_RULES = {
    " || ".join(f"self.uri.matches(r'^{pattern}$')" for pattern in IN_CLUSTER.values()): (
        f"uri must look like {', '.join(IN_CLUSTER)}; file:// works only with the textgen command"
    ),
    "!self.uri.startsWith('pvc://') || !has(self.revision) && !has(self.endpoint)": _NO_VERSIONS,
}


def checked_uri(uri: str) -> str:
    if is_model_uri(uri):
        return uri
    shown = re.sub(r"(?<=://)[^/]*@|[?].*", "", uri)  # A pasted URL may hold a password or a signature.
    raise ValueError(f"{shown!r} is not a model URI: {advice(shown)}")


def require_no_versions(uri: str, revision: str | None, endpoint: str | None) -> None:
    if uri.startswith("pvc://") and (revision or endpoint):
        raise ValueError(_NO_VERSIONS)


class CaBundleRef(Model):
    name: ObjectName
    """The name of a ConfigMap in the service's namespace."""
    key: str = Field("ca.crt", pattern=r"^[-._a-zA-Z0-9]+$", max_length=253)
    """The key that holds the PEM certificates; ca.crt if unset."""


class ModelSpec(Model):
    model_config = cel(SOURCE_RULES)

    uri: str = Field(max_length=1024)
    """hf://org/name or modelscope://org/name, with /subfolder if need be; s3://bucket/prefix;
    oci://registry/repository:tag; pvc://claim/path; for the CLI also file:///path."""
    revision: str | None = Field(None, pattern=r"^[^\s]+$", max_length=128)
    """A branch, tag, commit or digest; the main branch if unset. It is resolved once, so every pod serves the same."""
    served_name: str | None = Field(None, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_./:]*$", max_length=128)
    """The model's name in the API; the resource's name if unset."""
    endpoint: str | None = Field(None, pattern=ENDPOINT, max_length=1024)
    """The URL of a mirror, S3 server or registry, without credentials. For hf:// the chart's hub.endpoint if unset."""
    credentials_secret_ref: SecretRef | None = None
    """A Secret of variables for the download, such as HF_TOKEN; for oci:// a pull secret. The engine never sees it."""
    ca_bundle_ref: CaBundleRef | None = None
    """Certificate authorities that the download trusts beside the usual ones, for a private mirror or a proxy."""
    env: Env = Field([])
    """Variables of the download, such as HTTPS_PROXY."""
    chat_template: str | None = Field(None, min_length=1, max_length=65536)
    """A Jinja chat template to use in place of the model's own."""
    trust_remote_code: bool = False
    """Download and run the Python code that comes with the model."""

    _known_source = field_validator("uri")(checked_uri)

    @model_validator(mode="after")
    def _claims_have_no_versions(self) -> Self:
        require_no_versions(self.uri, self.revision, self.endpoint)
        return self
