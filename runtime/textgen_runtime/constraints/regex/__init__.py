"""Regular expressions, matched against the whole answer.

The engines' regex dialects differ from each other and from ours, so none of them is ever sent a regex.
"""

from textgen_runtime.constraints.language import Language
from textgen_runtime.constraints.regex import syntax
from textgen_runtime.constraints.types import ConstraintError

_SHOWN = 200


def parse(text: str) -> Language:
    if not text:
        raise ConstraintError("the regex is empty: give a pattern, or leave the field out")
    language = Language(f"the regex `{text}`" if len(text) <= _SHOWN else "the regex", syntax.parse(text), {})
    if language.is_empty:
        raise ConstraintError(
            "no text matches the regex: look for an empty class, an anchor in the middle, or lookarounds that "
            "contradict the rest. It must match the whole answer, not a part"
        )
    return language
