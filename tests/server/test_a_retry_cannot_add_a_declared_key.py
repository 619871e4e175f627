"""An added key may be any string, so a model can slip a declared key past its own grammar."""

import json

import pytest

from tests.server.routes import text_of
from textgen_runtime.constraints.parse import parse
from textgen_runtime.constraints.types import Constraint, Kind

NUMBER = {"type": "number"}
OPEN = {"type": "object", "properties": {"id": NUMBER, "n.é😀": NUMBER}, "additionalProperties": True}
WORDS = {"type": "object", "properties": {"type": {"not": {}}}, "patternProperties": {"^[a-z]+$": {}}}


def allows(request, text):
    return parse(Constraint(Kind.GRAMMAR, request["structured_outputs"]["grammar"])).check(text) is None


@pytest.mark.parametrize(
    ("schema", "bad", "good"),
    [
        (OPEN, '{"x": 1, "id": "a"}', '{"id": 1, "i": "a", "ids": "b", "": "c"}'),
        (OPEN, '{"id": 1, "id": 2}', ' {"id": 1}'),
        (OPEN, '{"n.é😀": "a"}', '{"n.é😀": 1, "nxé😀": "a"}'),
        ({"type": "array", "items": OPEN}, '[{"id": 1}, {"id": null}]', '[{"id": 1}, {"x": null}]'),
        (WORDS, '{"type": 1}', '{"types": 1, "typ": 2}'),
    ],
)
def test_the_slip_is_ruled_out_and_other_keys_are_not(engine, front, schema, bad, good):
    engine.script(bad, good)
    assert json.loads(text_of(front.chat(guided_json=schema))) == json.loads(good)
    first, second = engine.requests
    assert (allows(first, bad), allows(second, bad), allows(second, good)) == (True, False, True)


def test_the_third_attempt_repeats_neither_slip(engine, front):
    slips = '{"id": "a"}', '{"n.é😀": "a"}'
    engine.script(*slips, "{}")
    assert text_of(front.chat(guided_json=OPEN)) == "{}"
    assert [[allows(request, slip) for slip in slips] for request in engine.requests] == [
        [True, True],
        [False, True],
        [False, False],
    ]
