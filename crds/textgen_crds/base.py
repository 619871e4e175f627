"""The base of every part of the resource.

A rule across fields is written twice, side by side: in CEL for the API server, and in Python for a file given to the
CLI. One table of bad manifests tests both.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue
from pydantic.alias_generators import to_camel

KEYED_BY_NAME: dict[str, JsonValue] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
KEYED_BY_TYPE: dict[str, JsonValue] = KEYED_BY_NAME | {"x-kubernetes-list-map-keys": ["type"]}


class Model(BaseModel):
    """camelCase in YAML, snake_case in Python. An unknown field is an error, so that a typo is never ignored."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
    )


def cel(rules: Mapping[str, str]) -> ConfigDict:
    """The `model_config` that puts these CEL rules, each with its message, on a model's node in the CRD."""
    validations: list[JsonValue] = [{"rule": rule, "message": message} for rule, message in rules.items()]
    return ConfigDict(json_schema_extra={"x-kubernetes-validations": validations})


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_NamedT = TypeVar("_NamedT", bound=_Named)


def require_unique_names(entries: list[_NamedT]) -> list[_NamedT]:
    """What `KEYED_BY_NAME` makes the API server check."""
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise ValueError(f"{count} entries are named {name}")
    return entries
