"""spec.model: which model, and how to reach it."""

import re

from pydantic import Field, field_validator

from textgen_crds.base import Model, cel
from textgen_crds.core import Env, SecretRef

_REPOSITORY = "[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)?"
_PASTED = re.compile(rf"(?:(?:https?://)?(?:www[.])?(?:huggingface|hf)[.]co/|hf://|(?=[^/]+/[^/]+$))({_REPOSITORY})")


class ModelSpec(Model):
    model_config = cel(
        {
            f"self.uri.matches('^hf://{_REPOSITORY}$')": (
                "uri must look like hf://org/name; file:// works only with the textgen command"
            )
        }
    )

    uri: str = Field(max_length=1024)
    """Where the model is: hf://org/name. The textgen command also takes file:///path."""
    revision: str | None = Field(None, pattern=r"^[^\s]+$", max_length=128)
    """A branch, tag or commit; main if unset. It is resolved once, so that every pod serves the same commit."""
    served_name: str | None = Field(None, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_./:]*$", max_length=128)
    """The model's name in the API; the resource's name if unset."""
    endpoint: str | None = Field(None, pattern=r"^https?://[^\s/@]+(/[^\s]*)?$", max_length=1024)
    """The URL of a hub mirror, without credentials; the chart's hub.endpoint, or else the public hub, if unset."""
    credentials_secret_ref: SecretRef | None = None
    """A Secret whose keys become variables of the download, such as HF_TOKEN. The engine never sees it."""
    env: Env = Field([])
    """Variables of the download, such as HTTPS_PROXY."""
    chat_template: str | None = Field(None, min_length=1, max_length=65536)
    """A Jinja chat template to use in place of the model's own."""
    trust_remote_code: bool = False
    """Download and run the Python code that comes with the model."""

    @field_validator("uri")
    @classmethod
    def _known_source(cls, uri: str) -> str:
        if re.fullmatch(rf"hf://{_REPOSITORY}|file:///.+", uri):
            return uri
        if pasted := _PASTED.match(uri):
            raise ValueError(f"{uri!r} is not a model URI: write hf://{pasted[1]}, and any branch in model.revision")
        if uri.startswith("/"):
            raise ValueError(f"{uri!r} is not a model URI: write file://{uri}")
        raise ValueError(f"{uri!r} is not a model URI: write hf://org/name or file:///absolute/path")
