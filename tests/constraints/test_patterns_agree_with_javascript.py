"""Marked as packaging, since Node is downloaded on first use."""

import contextlib
import json
import re
import subprocess

import pytest

from testbed import programs
from tests.constraints.pattern_cases import BACKREFERENCES, TEXTS, patterns
from tests.constraints.schema_texts import parsed
from textgen_runtime.constraints.language.recognizer import Recognizer
from textgen_runtime.constraints.schema import parse
from textgen_runtime.constraints.schema.calls import parse_arguments
from textgen_runtime.constraints.schema.document import DRAFT_OF, Draft
from textgen_runtime.constraints.types import ConstraintError

pytestmark = pytest.mark.packaging

# A match is tried at each character in turn, as the standard says: V8's own search also tries inside a surrogate pair.
SCRIPT = """
const [patterns, texts] = JSON.parse(require("fs").readFileSync(0, "utf8"));
const found = (regex, text) => [...text.matchAll(/(?:)/gu)].some(at => (regex.lastIndex = at.index, regex.test(text)));
console.log(JSON.stringify(patterns.map(pattern => {
    for (const flags of ["uy", "y"]) {
        try {
            const regex = new RegExp(pattern, flags);
            return [regex.unicode, texts.map(text => found(regex, text))];
        } catch {}
    }
    return [false, []];
})));
"""
ALWAYS_UNICODE = re.compile(r"\\[pPu]\{|\\ud83d|[^\0-\uffff]")
DRAFTS = {draft: name for name, draft in DRAFT_OF.items() if name.startswith("http:" if draft <= Draft.V7 else "https")}

# For each place: the schema, and the value that is valid just if the pattern is found in the text.
PLACES = {
    "pattern": lambda pattern: ({"pattern": pattern}, lambda text: text),
    "not": lambda pattern: ({"not": {"not": {"pattern": pattern}}}, lambda text: text),
    "propertyNames": lambda pattern: ({"propertyNames": {"pattern": pattern}}, lambda text: {text: 0}),
    "patternProperties": lambda pattern: (
        {"patternProperties": {pattern: {}}, "additionalProperties": False},
        lambda text: {text: 0},
    ),
}


@pytest.fixture(scope="module")
def verdicts():
    return in_javascript(patterns(seed=0, count=100))


def in_javascript(every):
    """For each pattern that JavaScript accepts, whether it finds it in each text."""
    reply = subprocess.run(
        [programs.nodejs(), "-e", SCRIPT], input=json.dumps([every, TEXTS]), capture_output=True, text=True, check=True
    )
    return {
        pattern: {
            text: each for text, each in zip(TEXTS, found, strict=True) if unicode or not ALWAYS_UNICODE.search(text)
        }
        for pattern, (unicode, found) in zip(every, json.loads(reply.stdout), strict=True)
        if found and (unicode or not ALWAYS_UNICODE.search(pattern))
    }


def share(verdicts, index, parts):
    return list(verdicts.items())[index % parts :: parts]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("draft", Draft)
def test_the_check(verdicts, draft, place):
    """In each place, the drafts share the patterns between them."""
    if (draft, place) == (Draft.V4, "propertyNames"):  # it has no such keyword
        draft = Draft.V6
    for pattern, expected in share(verdicts, list(Draft).index(draft) + list(PLACES).index(place), len(Draft)):
        schema, value = PLACES[place](pattern)
        read = parse_arguments if isinstance(value(""), dict) else parse
        judge = read(json.dumps({"$schema": DRAFTS[draft], **schema})).judge
        assert {text: judge(value(text)) is None for text in expected} == expected, pattern


def test_a_backreference_is_read_as_javascript_does_or_refused():
    accepted = []
    for pattern, expected in in_javascript(BACKREFERENCES).items():
        with contextlib.suppress(ConstraintError):
            judge = parse(json.dumps({"pattern": pattern})).judge
            assert {text: judge(text) is None for text in expected} == expected, pattern
            accepted.append(pattern)
    assert {r"^(?:(a|b)\1)+$", r"^(?:(.)\1|b)+$", r"^(?:(.))+\1$"} < set(accepted)
    assert r"^(?:(.)|b)+\1$" not in accepted


def decodable(schema, texts, value=lambda text: text):
    grammar = parsed({"anyOf": [schema, {"type": "null"}]}).grammar()
    recognizer = Recognizer(grammar.start, grammar.rules)
    return {text: not recognizer.mismatch(json.dumps(value(text), ensure_ascii=False)) for text in texts}


def test_decoding(verdicts):
    for pattern, expected in verdicts.items():
        # Backreferences are left to the check. Properties are slow to lower, so each is tried only at a start.
        if not re.search(r"\(.*\\[12k]|\\[1k].*\(|..\\[pP]\{", pattern):
            # The second branch holds an anchor, without which a long pattern would match only from the start.
            assert decodable({"type": "string", "pattern": f"{pattern}|$[^]^"}, expected) == expected, pattern


def test_decoding_of_listed_values_and_keys(verdicts):
    for pattern, expected in share(verdicts, 0, 100):
        assert decodable({"enum": list(expected), "pattern": pattern}, expected) == expected, pattern
        keys = {"properties": dict.fromkeys(expected, True), "patternProperties": {pattern: False}}
        allowed = {text: not found for text, found in expected.items()}
        assert decodable(keys, expected, lambda text: {text: 0}) == allowed, pattern
