"""Walks a client library's parameter types, and makes the smallest request that holds each field and each kind."""

import collections.abc
import functools
import types
import typing
from dataclasses import dataclass
from typing import NotRequired, Required, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


@dataclass(frozen=True)
class Sample:
    path: tuple[str, ...]
    """Names of fields, and `<kind>` for one of several kinds of object."""
    value: object
    without: object = None
    """The same value without the innermost optional field of the path, if there is one."""


class Walk:
    def __init__(self, values, needed, usual):
        """`values` are tried for the fields so named, where not every value of their type would do.

        `needed` names fields that only their type calls optional, and `usual` the types to prefer among several.
        """
        self._values, self._needed, self._usual = values, needed, usual

    def samples(self, kind, path=(), name=None):
        """Parents come before their children."""
        if name in self._values and not any(map(_holds_objects, _members(kind))):
            yield from (Sample(path, value) for value in self._values[name])
            return
        for member in sorted(_members(kind), key=lambda each: each not in self._usual):
            if is_typeddict(member):
                yield from self._objects(member, path)
            elif get_origin(member) is typing.Literal:
                yield from (Sample(path, value) for value in get_args(member))
            elif _is_list(member):
                for each in self.samples(get_args(member)[0], path):
                    yield Sample(each.path, [each.value], None if each.without is None else [each.without])
            elif member in (str, int, float, bool):
                yield from (Sample(path, value) for value in {str: ["f"], bool: [True, False]}.get(member, [member(1)]))
            elif member is object or get_origin(member) is dict:
                yield Sample(path, {})

    def _objects(self, kind, path):
        fields = {
            name: (hint, get_origin(hint) is Required or name in self._needed) for name, hint in _hints(kind).items()
        }
        least = {name: next(self.samples(each, (), name)).value for name, (each, needed) in fields.items() if needed}
        tags = [_members(fields[name][0])[0] for name in ("type", "role") if name in fields]
        if tag := next((get_args(each)[0] for each in tags if get_origin(each) is typing.Literal), None):
            path = (*path, f"<{tag}>")
        yield Sample(path, least)
        for name, (each, needed) in fields.items():
            for inner in self.samples(each, (*path, name), name):
                without = None if needed else least
                if inner.without is not None:
                    without = {**least, name: inner.without}
                yield Sample(inner.path, {**least, name: inner.value}, without)


@functools.cache
def _hints(kind):
    return get_type_hints(kind, include_extras=True)


def _members(kind):
    origin = get_origin(kind)
    if origin in (Required, NotRequired, typing.Annotated):
        return _members(get_args(kind)[0])
    if origin in (typing.Union, types.UnionType):
        return [member for each in get_args(kind) for member in _members(each)]
    return [kind]


def _is_list(kind):
    origin = get_origin(kind)
    return isinstance(origin, type) and origin is not dict and issubclass(origin, collections.abc.Iterable)


def _holds_objects(kind):
    return is_typeddict(kind) or (_is_list(kind) and any(map(_holds_objects, _members(get_args(kind)[0]))))
