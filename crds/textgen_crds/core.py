"""The parts of Kubernetes' own API that the spec borrows, cut down to what a model's pod can use."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from textgen_crds.base import KEYED_BY_NAME, Model, cel, require_unique_names
from textgen_crds.quantity import Quantity, parse_quantity

ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=253)]
Image = Annotated[str, Field(pattern=r"^([A-Za-z0-9]|\[[0-9A-Fa-f:]+\])[-A-Za-z0-9_.:/@]*$", max_length=512)]

_ONE_SOURCE = "set exactly one of secretKeyRef and configMapKeyRef"
_VALUE_OR_SOURCE = "set value or valueFrom, not both"


class SecretRef(Model):
    name: ObjectName
    """The name of a Secret in the service's namespace."""


class KeyRef(Model):
    name: ObjectName
    """The object's name, in the service's namespace."""
    key: str = Field(pattern=r"^[-._a-zA-Z0-9]+$", max_length=253)
    """The key whose value is used."""
    optional: bool | None = None
    """Whether the object or the key may be missing."""


class EnvSource(Model):
    model_config = cel({"has(self.secretKeyRef) != has(self.configMapKeyRef)": _ONE_SOURCE})

    secret_key_ref: KeyRef | None = None
    """A key of a Secret."""
    config_map_key_ref: KeyRef | None = None
    """A key of a ConfigMap."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.secret_key_ref is None) == (self.config_map_key_ref is None):
            raise ValueError(_ONE_SOURCE)
        return self


class EnvVar(Model):
    model_config = cel({"!has(self.value) || !has(self.valueFrom)": _VALUE_OR_SOURCE})

    name: str = Field(pattern=r"^[-._a-zA-Z][-._a-zA-Z0-9]*$", max_length=253)
    """The variable's name."""
    value: str | None = None
    """Its value. As in any pod, $(NAME) stands for an earlier variable."""
    value_from: EnvSource | None = None
    """Where its value comes from."""

    @model_validator(mode="after")
    def _value_or_source(self) -> Self:
        if self.value is not None and self.value_from is not None:
            raise ValueError(_VALUE_OR_SOURCE)
        return self


Env = Annotated[
    list[EnvVar], Field(max_length=128, json_schema_extra=KEYED_BY_NAME), AfterValidator(require_unique_names)
]


class Resources(Model):
    requests: dict[str, Quantity] = Field({})
    """What the scheduler reserves, by resource name."""
    limits: dict[str, Quantity] = Field({})
    """What the container may use at most, by resource name."""

    @model_validator(mode="after")
    def _requests_within_limits(self) -> Self:
        for name, request in self.requests.items():
            if name in self.limits and parse_quantity(request) > parse_quantity(self.limits[name]):
                raise ValueError(f"the request of {request} {name} is above its limit of {self.limits[name]}")
        return self
