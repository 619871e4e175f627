"""Lowers a schema to a grammar.

Engines take schemas too, but a grammar is the only form that means the same on all of them. xgrammar's converter
refuses some keywords and ignores others, differently in each version; it allows unlimited whitespace unless the server
was started with a flag; and no schema can tell it to stop a number's digits. A grammar needs none of its opinions.

The narrow grammar is the useful one, but narrowing can go too far: an object closed at its two declared keys cannot
meet a `not` that demands a third. So it is used only once one of its own texts has passed the check, which proves it
satisfiable. Failing that the wide grammar is used, which leaves nothing out. If even that is empty, so is the schema.
"""

import random
from collections.abc import Collection

from jsonschema_rs import Validator

from textgen_runtime.constraints.language.expression import NOTHING, Expr
from textgen_runtime.constraints.schema import keywords, strict_json
from textgen_runtime.constraints.schema.document import Document
from textgen_runtime.constraints.schema.rules import Grammar, GrammarBuilder
from textgen_runtime.constraints.schema.shape import ALL_TYPES, Shape
from textgen_runtime.constraints.schema.strings import Strings
from textgen_runtime.constraints.schema.validator import causes
from textgen_runtime.constraints.schema.values import Values
from textgen_runtime.constraints.types import ConstraintError

_TRIES = 90
_DARING = (0.0, 0.3, 0.7)
_MAX_SAMPLED = 100_000  # characters, over all tries
_CONTRADICTION = (
    "its keywords contradict each other, or it recurses with no base case (a property that holds the schema itself "
    "must be optional)"
)


def lower(
    rules: GrammarBuilder, document: Document, validator: Validator, types: frozenset[str], reserved: Collection[str]
) -> Expr:
    """Adds rules for the schema's values of these types, and returns where they start."""
    _refuse_impossible_formats(document)
    narrow = Values(rules, document, narrow=True, reserved=reserved)
    grammar = rules.grammar(start := narrow.root(types))
    if _has_witness(grammar, validator, narrow.strings):
        return start
    wide = Values(rules, document, narrow=False, reserved=reserved)
    if rules.grammar(start := wide.root(types)).start == NOTHING:
        cause = _impossible_string(wide.strings.impossible[0]) if wide.strings.impossible else _CONTRADICTION
        raise ConstraintError(f"no JSON {'value' if types == ALL_TYPES else 'object'} satisfies the schema: {cause}")
    return start


def _refuse_impossible_formats(document: Document) -> None:
    """Also in a field that may be null or missing, which would otherwise be so in every answer."""
    for node in document.in_use():
        if "format" in node.keywords and node.keywords.keys() & {"pattern", "minLength", "maxLength"}:
            shape = keywords.demands(document, node)
            if "string" in shape.types and Strings(GrammarBuilder(), narrow=False).string(shape) == NOTHING:
                raise ConstraintError(_impossible_string(shape))


def _impossible_string(shape: Shape) -> str:
    demands = [
        *(f"the format {name[:80]}" for name in shape.formats),
        *(f"the pattern `{pattern[:200]}`" for pattern in shape.patterns),
        *([f"the minLength {shape.length.least}"] if shape.length.least else []),
        *([] if shape.length.most is None else [f"the maxLength {shape.length.most}"]),
    ]
    return f"no string has {' and '.join(demands)}: change or remove one of them"


def _has_witness(grammar: Grammar, validator: Validator, strings: Strings) -> bool:
    chance, shortest, sampled = random.Random(0), grammar.shortest(grammar.start), 0
    for attempt in range(_TRIES):
        if sampled + shortest > _MAX_SAMPLED:
            break
        text = grammar.sample(chance, _DARING[attempt % len(_DARING)])
        sampled += len(text)
        try:
            value = strict_json.load(text)
        except strict_json.NotJson:  # a repeated key
            continue
        # No random string will meet a demand that the grammar leaves to the model, and no wider grammar would help.
        if all(map(strings.leaves_open, causes(validator, value))):
            return True
    return False
