"""spec.childMetadata. It goes on every child, so an entry that the API server would refuse must not get that far."""

import re
from typing import Annotated

from pydantic import Field, JsonValue, field_validator

from textgen_crds.base import Model

_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = f"^({_DNS_LABEL}([.]{_DNS_LABEL})*/)?{_NAME}$"
_LONGEST_KEY = 253
# Ours, those by which Kubernetes finds a workload's pods, and those that loosen a pod's confinement.
_RESERVED = (
    "^(([^/]*[.])?(textgen[.]dev|(batch|deployment|security[.](alpha|beta))[.]kubernetes[.]io)/.*"
    "|app[.]kubernetes[.]io/(name|managed-by)|pod-template-hash|job-name|controller-uid)$"
)
_NO_KEY = "a key must be a name of at most 63 letters, digits and -_., after an optional prefix such as example.com/"
_IS_RESERVED = (
    "a key is reserved for the operator or Kubernetes: those of textgen.dev, app.kubernetes.io/name and managed-by, "
    "those of Jobs and Deployments, and AppArmor's and seccomp's"
)
_RULES: dict[str, JsonValue] = {
    "x-kubernetes-validations": [
        {"rule": f"self.all(key, size(key) <= {_LONGEST_KEY} && key.matches('{_KEY}'))", "message": _NO_KEY},
        {"rule": f"self.all(key, !key.matches('{_RESERVED}'))", "message": _IS_RESERVED},
    ]
}

_LabelValue = Annotated[str, Field(pattern=f"^({_NAME})?$", max_length=63)]
_AnnotationValue = Annotated[str, Field(max_length=1024)]


class ChildMetadata(Model):
    labels: dict[str, _LabelValue] = Field({}, max_length=64, json_schema_extra=_RULES)
    """Labels, such as a cost centre."""
    annotations: dict[str, _AnnotationValue] = Field({}, max_length=32, json_schema_extra=_RULES)
    """Annotations, of at most 1024 characters each."""

    @field_validator("labels", "annotations")
    @classmethod
    def _usable_keys(cls, entries: dict[str, str]) -> dict[str, str]:
        for key in entries:
            if len(key) > _LONGEST_KEY or not re.fullmatch(_KEY, key):
                raise ValueError(f"{key!r}: {_NO_KEY}")
            if re.fullmatch(_RESERVED, key):
                raise ValueError(f"{key}: {_IS_RESERVED}")
        return entries
