"""Kubernetes quantities, such as 500m and 24Gi."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import PlainValidator, WithJsonSchema

GIB = 2**30

_PATTERN = r"^([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$"
_UNITS = {
    **{f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", start=1)},
    **{prefix: Decimal(1000) ** power for power, prefix in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)},
}


def parse_quantity(text: str) -> Decimal:
    if not (match := re.fullmatch(_PATTERN, text)):
        raise ValueError(f"{text!r} is not a quantity: write it like 2, 500m or 24Gi")
    number, unit = match.groups(default="")
    return Decimal(number) * _UNITS[unit] if unit in _UNITS else Decimal(text)


def format_bytes(size: int) -> str:
    """For people: 14.2Gi, 260Mi, 12Ki."""
    if size >= GIB:
        return f"{size / GIB:.1f}Gi"
    return f"{size / 2**20:.0f}Mi" if size >= 2**20 else f"{size / 2**10:.0f}Ki"


def _validate(value: object) -> str:
    parse_quantity(str(value))
    return str(value)


Quantity = Annotated[
    str,
    PlainValidator(_validate),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _PATTERN}),
]
