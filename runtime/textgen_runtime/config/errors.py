"""The one error of resolving."""


class SpecError(ValueError):
    """A spec that is well-formed but cannot be served. Its text names the field and the remedy."""
