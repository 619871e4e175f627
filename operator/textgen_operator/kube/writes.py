"""A change to one object, as a value: a plan lists them, and the client carries them out."""

from enum import StrEnum
from typing import NamedTuple

from textgen_operator.kube.objects import Manifest, Ref


class Verb(StrEnum):
    """Each value is the word for the log."""

    APPLY = "applied"
    ADOPT = "adopted"
    """Apply, and become the only manager of the object's fields."""
    PATCH = "patched"
    """Merge the manifest's metadata into the object's."""
    DELETE = "deleted"


class Write(NamedTuple):
    verb: Verb
    manifest: Manifest

    @property
    def ref(self) -> Ref:
        return Ref.to(self.manifest)

    @classmethod
    def patch(cls, ref: Ref, metadata: Manifest) -> "Write":
        return cls(Verb.PATCH, ref.kind.header | {"metadata": {"name": ref.name, **metadata}})


class Refusal(NamedTuple):
    """A write that the API server refused, for a quota, a policy or a bad value."""

    write: Write
    message: str
