"""JSON that every reader takes to mean the same thing, with numbers kept exact."""

import json
import re
from collections import Counter
from collections.abc import Hashable
from decimal import Decimal, InvalidOperation
from typing import NoReturn, TypeAlias

Json: TypeAlias = "bool | int | Decimal | str | list[Json] | dict[str, Json] | None"

MAX_DEPTH = 200

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_MAY_HOLD_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")


class NotJson(ValueError):
    """The message says what is wrong."""


class RepeatedKey(NotJson):
    def __init__(self, key: str) -> None:
        super().__init__(f"the key {json.dumps(key[:80])} is repeated in one object")
        self.key = key


def load(text: str) -> Json:
    """Refuses NaN, repeated keys, half a surrogate pair and trailing text, all of which some readers let through."""
    try:
        value: Json = _DECODER.decode(text)
        if text.count("[") + text.count("{") > MAX_DEPTH and _depth(value) > MAX_DEPTH:
            raise NotJson(_TOO_DEEP)
        if _MAY_HOLD_SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False, default=str).encode()
    except json.JSONDecodeError as error:
        raise NotJson(f"{error.msg.removesuffix(' at')} at character {error.pos}") from None
    except UnicodeEncodeError:
        raise NotJson("a string holds half of a surrogate pair") from None
    except InvalidOperation:
        raise NotJson("a number's exponent is out of range") from None
    except RecursionError:
        raise NotJson(_TOO_DEEP) from None
    return value


def identity(value: Json) -> Hashable:
    """Equal for the values that JSON Schema calls equal: 1 and 1.0, but not 1 and true."""
    match value:
        case bool():
            return "boolean", value
        case list():
            return "array", *map(identity, value)
        case dict():
            return frozenset((key, identity(member)) for key, member in value.items())
        case _:
            return value


def _depth(value: Json) -> int:
    depth, level = 0, [value]
    while containers := [each for each in level if isinstance(each, list | dict)]:
        depth += 1
        level = [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]
    return depth


def _object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise RepeatedKey(key)
    return members


def _integer(digits: str) -> int | Decimal:
    return int(digits) if len(digits) < 640 else Decimal(digits)  # Python may refuse to convert more


def _constant(name: str) -> NoReturn:
    raise NotJson(f"{name} is not a JSON number")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Decimal, parse_int=_integer, parse_constant=_constant
)
