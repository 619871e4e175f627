"""A JSON file of a model. It is anybody's JSON, so a value of the wrong kind counts as absent."""

from collections.abc import Mapping


class SettingsFile:
    def __init__(self, document: object) -> None:
        self.values: Mapping[str, object] = document if isinstance(document, dict) else {}

    def section(self, *path: str) -> "SettingsFile":
        return SettingsFile(self.values.get(path[0])).section(*path[1:]) if path else self

    def number(self, *names: str) -> int | None:
        """Returns the first of these that is a positive whole number."""
        values = map(self.values.get, names)
        return next((value for value in values if type(value) is int and 0 < value < 2**31), None)

    def word(self, *names: str) -> str | None:
        """Returns the first of these that is short ASCII, so that an inspection fits in a termination message."""
        return next(filter(None, (as_word(self.values.get(name)) for name in names)), None)

    def items(self, *names: str) -> list[object]:
        """Returns the first of these that is a list with something in it."""
        return next((value for value in map(self.values.get, names) if isinstance(value, list) and value), [])


def as_word(value: object) -> str | None:
    is_word = isinstance(value, str) and 0 < len(value) <= 128 and value.isascii() and value.isprintable()
    return str(value) if is_word else None
