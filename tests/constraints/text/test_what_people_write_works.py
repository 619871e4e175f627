import json

import llguidance
import pytest

from tests.constraints.text.examples import EXAMPLES, SQL, TEN_THOUSAND
from textgen_runtime.constraints import choice, grammar, regex
from textgen_runtime.constraints.language.recognizer import Recognizer
from textgen_runtime.constraints.regex import syntax


def relowered(parsed):
    return grammar.parse(parsed.lower().text)


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_the_check_and_the_lowered_form_tell_valid_from_invalid(example):
    parsed = example.parse(example.source)
    for language in (parsed, relowered(parsed)):
        assert [text for text in example.valid + example.invalid if language.check(text) is None] == example.valid
    lowered = llguidance.grammar_from("gbnf", parsed.lower().text)
    assert llguidance.LLMatcher.validate_grammar(lowered) == ""


@pytest.mark.parametrize(
    "choices", [TEN_THOUSAND[:2000], ["a" * size for size in range(30)] + ["a" * 30 + str(n) for n in range(100)]]
)
def test_no_choice_is_lost_from_a_long_list(choices):
    lowered = relowered(choice.parse(json.dumps(choices)))
    assert not any(map(lowered.check, choices))
    assert lowered.check(choices[-1] + "!")


@pytest.mark.parametrize(
    ("pattern", "valid", "only_the_check_refuses", "both_refuse"),
    [
        ("[ab]{2,5000}", "a" * 5000, "a" * 5001, "a"),
        (r"(\w+ ?){1,900}", "a " * 900, "a " * 901, "a  a"),
        (r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?=.*\W).{8,128}", "aA1!" * 32, "aA1!" * 33, "aA11" * 2),
        ("(?![ab]*a[ab]{14}$)[ab]+", "b" * 15, "a" * 15, "c"),
        (
            "".join(f"[a-z]{{1,{300 + n}}}," for n in range(9)),
            "a," * 9,
            "a," * 8 + "a" * 309 + ",",
            "a" * 301 + ",a" * 8 + ",",
        ),
    ],
    ids=["a far limit", "many words", "a password", "a lookahead with no small automaton", "many long fields"],
)
def test_what_would_slow_the_engine_is_left_to_the_check(pattern, valid, only_the_check_refuses, both_refuse):
    parsed = regex.parse(pattern)
    lowered = relowered(parsed)
    texts = [valid, only_the_check_refuses, both_refuse]
    assert [parsed.check(text) is None for text in texts] == [True, False, False]
    assert [lowered.check(text) is None for text in texts] == [True, True, False]


@pytest.mark.parametrize(
    ("parse", "source", "answer", "complaint"),
    [
        (choice.parse, '["正面", "负面"]', "正面\n", '"正面\\n" is not exactly one of the choices: "正面", "负面"'),
        (choice.parse, json.dumps(TEN_THOUSAND), "x" * 999, "and 9,990 more"),
        (regex.parse, r"\d+", "12a", '`: at character 3, after "12", it has "a" instead of "0" to "9" or the end'),
        (regex.parse, r'"[^"\n]*"', '"a\n', 'it has "\\n" instead of any character but "\\n"'),
        (regex.parse, r"(?=.*\d).+", "abc", "at its start a lookaround or an anchor does not hold"),
        (regex.parse, ".", "\ud800", "\\ud800"),
        (grammar.parse, SQL, "SELECT " + "a" * 999 + " FRO", 'aaa FRO", it ends instead of "M"'),
    ],
    ids=range(7),
)  # fmt: skip
def test_a_complaint_is_short_and_says_what_was_wanted(parse, source, answer, complaint):
    said = parse(source).check(answer)
    assert complaint in said
    assert len(said.encode()) < 300


@pytest.mark.parametrize(
    ("pattern", "text", "in_python", "in_json_schema"),
    [(".", "\r", True, False), (r"\s", "\xa0", False, True), ("a$\n", "a\n", True, False), ("[]a]", "a", True, False)],
)
def test_a_schemas_pattern_is_read_as_javascript_reads_it(pattern, text, in_python, in_json_schema):
    verdicts = [Recognizer(syntax.parse(pattern, ecma=ecma), {}).mismatch(text) is None for ecma in (False, True)]
    assert verdicts == [in_python, in_json_schema]
