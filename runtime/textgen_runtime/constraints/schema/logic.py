"""Multiplies out `$ref`, `allOf`, `anyOf`, `oneOf`, `not`, `if` and dependencies into a list of shapes.

Wherever the exact list cannot be had, or would be too long, the list admits more, and the check does the rest. The
exceptions are all under `narrow`, where a list may also leave out valid values for the sake of fewer invalid ones.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from textgen_runtime.constraints.schema import keywords
from textgen_runtime.constraints.schema.document import REFERENCES, Document, Node
from textgen_runtime.constraints.schema.keywords import OBJECT, without
from textgen_runtime.constraints.schema.shape import ANY, FORBIDDEN, Shape, Term, Terms

_MAX_SHAPES = 64  # that a product may grow to; one long anyOf is no product, and is kept whole
_MAX_PAIRS = 4096
_MAX_WORK = 400_000  # in look-ups of a key; past it, no more alternatives are multiplied
_MAX_RIVALS = 32  # branches of a oneOf that are still compared with one another
_MAX_ESCAPES = 8  # shapes that one branch of a oneOf may become

_VAGUE = Shape(vague=True)
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")


class Logic:
    def __init__(self, document: Document, *, narrow: bool, probing: bool = False) -> None:
        self._document = document
        self._narrow = narrow
        self._work = 0
        self._known: dict[Terms, list[Shape]] = {(): [ANY]}
        # Pruning looks at required properties through a twin that looks no deeper, and so ends on a recursive schema.
        self._probe = None if probing else Logic(document, narrow=False, probing=True)

    def shapes(self, terms: Terms) -> list[Shape]:
        if terms not in self._known:
            if len(terms) > 1 and terms[:-1] in self._known:  # conditions on one key pile up one at a time
                shapes = self._all([self._known[terms[:-1]], self.shapes(terms[-1:])])
            elif len(terms) > 1:
                shapes = self._all(self.shapes((term,)) for term in terms)
            else:
                [(node, holds)] = terms
                shapes = self._passing(node) if holds else self._pruned(self._failing(node))
            self._known[terms] = shapes
        return self._known[terms]

    def _passing(self, node: Node) -> list[Shape]:
        given = node.keywords
        factors = [[keywords.demands(self._document, node)]]
        for keyword, value in given.items():
            if keyword == "properties":  # keys come in the order written, also where some come through allOf
                factors.append(factors.pop(0))
            elif keyword == "allOf":
                factors += [self._of(node, schema) for schema in value]
            elif keyword in REFERENCES and (target := self._target(node, keyword)):
                factors.append(self.shapes((Term(target),)))
        if "anyOf" in given:
            factors.append([shape for schema in given["anyOf"] for shape in self._of(node, schema)])
        if "not" in given:
            factors.append(self._of(node, given["not"], holds=False))
        if "if" in given:
            factors.append(self._conditional(node, holds=True))
        for key, needs in self._dependencies(node, holds=True):
            factors.append([without(key), *self._all([[Shape(OBJECT, required=(key,))], needs])])
        shapes = self._all(factors)
        return self._exactly_one(shapes, node) if "oneOf" in given else shapes

    def _failing(self, node: Node) -> Iterator[Shape]:
        given = node.keywords
        yield from keywords.failures(self._document, node)
        for keyword in REFERENCES:
            if keyword in given:
                target = self._target(node, keyword)
                yield from self.shapes((Term(target, holds=False),)) if target else [_VAGUE]
        for schema in given.get("allOf", ()):
            yield from self._of(node, schema, holds=False)
        for keyword in ("anyOf", "oneOf"):
            if keyword in given:
                yield from self._all(self._of(node, schema, holds=False) for schema in given[keyword])
        if len(given.get("oneOf", ())) > 1:  # or two branches hold
            yield _VAGUE
        if "not" in given:
            yield from self._of(node, given["not"])
        if "if" in given:
            yield from self._conditional(node, holds=False)
        for key, unmet in self._dependencies(node, holds=False):
            yield from self._all([[Shape(OBJECT, required=(key,))], unmet])

    def _of(self, parent: Node, schema: Any, *, holds: bool = True) -> list[Shape]:
        return self.shapes((Term(self._document.child(parent, schema), holds),))

    def _target(self, node: Node, keyword: str) -> Node | None:
        # A dynamic reference nearly always leads where a plain one would, but only nearly.
        return self._document.resolve(node, node.keywords[keyword]) if keyword == "$ref" or self._narrow else None

    def _conditional(self, node: Node, *, holds: bool) -> list[Shape]:
        shapes = []
        for met, keyword in ((True, "then"), (False, "else")):
            condition = [
                # A condition tests keys and types; it does not declare them.
                replace(shape, implied=ANY.implied, members=tuple(replace(m, declares=False) for m in shape.members))
                for shape in self._of(node, node.keywords["if"], holds=met)
            ]
            shapes += self._all([condition, self._of(node, node.keywords.get(keyword, True), holds=holds)])
        return shapes

    def _dependencies(self, node: Node, *, holds: bool) -> Iterator[tuple[str, list[Shape]]]:
        for keyword in _DEPENDENCIES:
            for key, needs in node.keywords.get(keyword, {}).items():
                if not isinstance(needs, list):
                    yield key, self._of(node, needs, holds=holds)
                elif holds:
                    yield key, [Shape(required=tuple(needs))]
                else:
                    yield key, [without(needed) for needed in needs]

    def _exactly_one(self, context: list[Shape], node: Node) -> list[Shape]:
        branches = [self._document.child(node, schema) for schema in node.keywords["oneOf"]]
        passing = [self.shapes((Term(branch),)) for branch in branches]
        either = [shape for shapes in passing for shape in shapes]
        if not self._narrow or len(branches) > _MAX_RIVALS or len(context) * len(either) > _MAX_SHAPES:
            return self._all([context, either])
        found = []
        for index, shapes in enumerate(passing):
            for shape in self._all([context, shapes]):
                escapes = [shape]
                for rival in branches[:index] + branches[index + 1 :]:
                    further = [escape for each in escapes for escape in self._escapes(each, rival)]
                    escapes = further if len(further) <= _MAX_ESCAPES else escapes
                found += escapes
        return found

    def _escapes(self, shape: Shape, rival: Node) -> list[Shape]:
        """The most natural ways for a value of one branch of a oneOf to fail another branch."""
        if self._work >= _MAX_WORK:
            return [shape]
        overlap = self._pruned(shape & other for other in self.shapes((Term(rival),)))
        if not overlap:
            return [shape]
        declared = shape.declared()
        ways = self.shapes((Term(rival, holds=False),))
        for way in ways:  # lacking a key that this branch never mentions costs nothing
            lacked = [key for members in way.members for key in members.named]
            if len(lacked) == 1 and lacked[0] not in declared and way == without(lacked[0], OBJECT):
                return self._pruned([shape & way]) or [shape]
        foreign = [key for key in declared if all(FORBIDDEN[0] in both.member(key) for both in overlap)]
        escapes = self._pruned(shape & way for way in [*ways, *(Shape(OBJECT, required=(key,)) for key in foreign)])

        def oddness(escape: Shape) -> tuple[bool, bool]:
            return escape.vague, any(key not in declared for key in escape.required)

        least = min(map(oddness, escapes), default=None)
        return [escape for escape in escapes if oddness(escape) == least]

    def _all(self, factors: Iterable[list[Shape]]) -> list[Shape]:
        shapes = [ANY]
        for factor in factors:
            longer = max(len(shapes), len(factor))
            if len(shapes) * len(factor) <= max(_MAX_PAIRS if self._work < _MAX_WORK else 0, longer):
                product = self._pruned(ours & theirs for ours in shapes for theirs in factor)
                if len(product) <= max(_MAX_SHAPES, longer):
                    shapes = product
        return shapes

    def _pruned(self, shapes: Iterable[Shape]) -> list[Shape]:
        kept = []
        for shape in shapes:
            self._work += 10 + len(shape.required) * len(shape.members)
            types = shape.possible_types()
            if (
                "object" in types
                and self._probe
                and not all(self._probe.shapes(shape.member(k)) for k in shape.required)
            ):
                types -= OBJECT
            if types != shape.types:
                shape = replace(shape, types=types)
            if types and (shape.values is None or any(map(shape.admits, shape.values.values()))):
                kept.append(shape)
        return kept
