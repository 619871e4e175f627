"""The TextGenService resource, and its names in the Kubernetes API."""

from typing import ClassVar, Final, Literal

from pydantic import ConfigDict, Field, field_validator

from textgen_crds.base import Model
from textgen_crds.spec import Spec
from textgen_crds.status import Status

GROUP: Final = "textgen.dev"
VERSION: Final = "v1alpha1"
API_VERSION: Final = "textgen.dev/v1alpha1"
KIND: Final = "TextGenService"
PLURAL: Final = "textgenservices"

# The Service takes the name, and a Job's name adds to it within a label's 63 characters.
NAME_PATTERN: Final = r"^[a-z]([-a-z0-9]*[a-z0-9])?$"
NAME_LENGTH: Final = 40


class Metadata(Model):
    model_config = ConfigDict(extra="ignore")

    kind: ClassVar[str] = KIND
    """The kind of the resource that has this metadata."""
    name: str = Field(pattern=NAME_PATTERN, max_length=NAME_LENGTH)
    namespace: str | None = None
    uid: str | None = None
    generation: int = 0
    labels: dict[str, str] = Field({})
    annotations: dict[str, str] = Field({})

    @property
    def label(self) -> str:
        """What the resource's children carry in the label that names their owner."""
        return self.name


class TextGenService(Model):
    """A text-generation model served behind an OpenAI-compatible API.

    Two annotations act when their value changes, and not when they are removed. textgen.dev/restart replaces the pods,
    with the operator's current image and defaults, and tries a failed revision again. textgen.dev/reload has every pod
    read its API keys again at once.
    """

    api_version: Literal["textgen.dev/v1alpha1"] = API_VERSION
    kind: Literal["TextGenService"] = KIND
    metadata: Metadata
    spec: Spec
    """What to serve, and how."""
    status: Status = Status()
    """What the operator reports."""

    @property
    def served_name(self) -> str:
        return self.spec.model.served_name or self.metadata.name

    @field_validator("status", mode="before")
    @classmethod
    def _readable_or_empty(cls, status: object) -> Status:
        return Status.read(status)
