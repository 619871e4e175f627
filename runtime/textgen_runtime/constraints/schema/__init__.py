"""JSON Schema: checked exactly by a validator, and lowered to a grammar by code that the check owes nothing to.

The check is strict_json, respelling and validator. Lowering runs document -> keywords -> logic -> values (with strings
and numbers) -> lowering -> masks. Both take their patterns from patterns.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import islice

from textgen_runtime.constraints.language.expression import Expr
from textgen_runtime.constraints.schema import description, ending, lowering, masks, strict_json
from textgen_runtime.constraints.schema.rules import Grammar, GrammarBuilder
from textgen_runtime.constraints.schema.shape import ALL_TYPES, type_of
from textgen_runtime.constraints.schema.strict_json import Json, NotJson, RepeatedKey
from textgen_runtime.constraints.schema.validator import causes, compile_schema
from textgen_runtime.constraints.types import ConstraintError, Cut, Description, Lowered

MAX_CHARACTERS = 1_000_000
_MOST_RESERVED, _LONGEST_RESERVED = 6, 40  # keys, and characters in each


class JsonConstraint:
    """What a schema and a set of tools share: the answer is strict JSON, decoded under a grammar."""

    def express(self, rules: GrammarBuilder) -> Expr:
        raise NotImplementedError

    def judge(self, value: Json) -> str | None:
        raise NotImplementedError

    def grammar(self) -> Grammar:
        rules = GrammarBuilder()
        return rules.grammar(self.express(rules))

    def lower(self) -> Lowered:
        grammar = self.grammar()
        return Lowered(masks.write(grammar.start, grammar.rules), description=self.describe())

    def describe(self) -> Description | None:
        return None

    def needs_space(self, beginning: str) -> bool:
        return False

    def cuts(self, text: str, since: int) -> list[Cut]:
        return ending.cuts(self._kept_grammar, text, since)

    def grammar_after(self, text: str) -> Lowered:
        return ending.grammar_after(self._kept_grammar, text)

    @cached_property
    def _kept_grammar(self) -> Grammar:
        """Only for ending an answer, which asks several times: a grammar is too large to keep for every schema."""
        return self.grammar()

    def check(self, answer: str) -> str | None:
        try:
            return self.judge(strict_json.load(answer))
        except NotJson as error:
            return f"the answer is not valid JSON: {error}"


class Schema(JsonConstraint):
    def __init__(self, text: str, types: frozenset[str] = ALL_TYPES) -> None:
        if len(text) > MAX_CHARACTERS:
            raise ConstraintError(
                f"the schema has {len(text):,} characters and the limit is {MAX_CHARACTERS:,}: "
                "remove unused definitions and descriptions"
            )
        try:
            self._document, self._check = compile_schema(strict_json.load(text))
        except NotJson as error:
            raise ConstraintError(f"the schema is not usable JSON: {error}") from None
        self._types = types

    def describe(self) -> Description | None:
        return description.describe(self._document)

    def express(self, rules: GrammarBuilder, reserved: Collection[str] = ()) -> Expr:
        return lowering.lower(rules, self._document, self._check.validator, self._types, reserved)

    def grammar_for_retry(self, failures: Sequence[str]) -> Lowered | None:
        """The grammar in which the keys that these answers got wrong cannot come as added keys. None if there are none.

        An added key may be any string, and so also a named one, with any value or for a second time. No first grammar
        rules that out, since the engine would read its whole vocabulary for each character of each name.
        """
        keys = dict.fromkeys(key for answer in failures for key in self._keys_at_fault(answer))
        if not (reserved := [key for key in keys if len(key) <= _LONGEST_RESERVED][-_MOST_RESERVED:]):
            return None
        rules = GrammarBuilder()
        grammar = rules.grammar(self.express(rules, reserved))
        return Lowered(masks.write(grammar.start, grammar.rules))

    def _keys_at_fault(self, answer: str) -> Iterator[str]:
        try:
            value = strict_json.load(answer)
        except RepeatedKey as error:
            yield error.key
        except NotJson:
            return
        else:
            for cause in islice(causes(self._check.validator, value), 3):
                yield from (step for step in cause.instance_path if isinstance(step, str))

    def judge(self, value: Json) -> str | None:
        if type_of(value) not in self._types:
            return f"expected a JSON {' or '.join(sorted(self._types))}"
        return self._check.violation(value)


def parse(text: str) -> Schema:
    return Schema(text)
