"""Answers of about 10 KB, in the shapes that make a backtracker or a plain Earley parser slow."""

import itertools
import json
import random
import time

import pytest

from tests.constraints.text.examples import JSON_GBNF, JSON_LARK, TEN_THOUSAND
from textgen_runtime.constraints import grammar, regex
from textgen_runtime.constraints.language import recognizer

SIZE = 10_000
RECORDS = json.dumps([{"id": number, "tags": ["x", f"name {number}"]} for number in range(SIZE // 35)])
WORDS = TEN_THOUSAND[:2000]
CASES = {
    "nested plus": (regex.parse, "(a+)+b", "a" * SIZE + "b"),
    "overlapping alternatives": (regex.parse, "(a|aa|a?)*b", "a" * SIZE + "b"),
    "many dots": (regex.parse, "(.*a){20}b", "a" * SIZE + "b"),
    "counted words": (regex.parse, r"(\w+\s?){1,5000}\.", "word " * (SIZE // 5) + "."),
    "nested counts": (regex.parse, "(a{0,1000}){0,1000}b", "a" * (SIZE // 5) + "b"),
    "a lookahead at every place": (regex.parse, "((?=.*b)a)*b", "a" * SIZE + "b"),
    "a long list of words": (regex.parse, f"(({'|'.join(WORDS)}),)+", ",".join(WORDS[::2]) + ","),
    "right recursion": (grammar.parse, 'root ::= "a" root | "b"', "a" * SIZE + "b"),
    "right recursion that may end anywhere": (grammar.parse, 'start: "a" x?\nx: "," start', "a," * (SIZE // 2) + "a"),
    "left recursion": (grammar.parse, 'root ::= x "a" | "b"\nx ::= root ","', "b" + ",a" * (SIZE // 2)),
    "an ambiguous sum": (grammar.parse, 'start: start "+" start | /\\d+/', "1+" * (SIZE // 2) + "1"),
    "deep nesting": (grammar.parse, 'root ::= "(" root ")" | ""', "(" * (SIZE // 2) + ")" * (SIZE // 2)),
    "JSON in Lark": (grammar.parse, JSON_LARK, RECORDS),
    "JSON in GBNF": (grammar.parse, JSON_GBNF, RECORDS),
}


@pytest.mark.parametrize(("parse", "source", "answer"), CASES.values(), ids=CASES)
def test_a_long_answer_is_judged_quickly_either_way(parse, source, answer):
    language = parse(source)
    started = time.process_time()
    assert language.check(answer) is None
    assert language.check(answer[:-1] + "!") is not None
    assert time.process_time() - started < 3


@pytest.mark.parametrize(
    ("parse", "source"),
    [(grammar.parse, 'root ::= "[" (root | [0-9,\\n])* "]"'), (regex.parse, r"^\[(\[\b\d+,\[\d+\]\],\n)*\]$")],
)
def test_a_growing_answer_is_not_read_from_its_start_at_each_stop_string(parse, source):
    lists, lines = parse(source), ["[", *["[1234567,[890]],\n"] * 2000]

    def seconds(texts):
        began = time.process_time()
        assert all("it ends" in lists.check(text) for text in texts)
        return time.process_time() - began

    whole = seconds(["".join(lines)])
    assert seconds(itertools.accumulate(lines)) < 200 * whole  # from the start, it would be 1,000
    assert lists.check("".join(lines) + "]") is None
    assert "at character 34002" in lists.check("".join(lines) + "x]")


@pytest.mark.parametrize(
    "pattern",
    [r"^[ab\n]*$", r"(a(?=b)|b(?<!bbb)|\n|a(?!b|\na))*", r"(\b[ab]+\b\n+)*", r"(a(?=.*b)|b|\n)*", r"[ab\n]*a$\n?"],
)
def test_going_on_from_an_earlier_check_changes_no_verdict(pattern, monkeypatch):
    monkeypatch.setattr(recognizer, "_WORTH_A_MARK", 1)
    chance, remembering, text = random.Random(3), regex.parse(pattern), ""
    for _ in range(120):
        text = text[: chance.choice([0, *[-1, -2] * 3, *[99] * 20])] + chance.choice(["a", "b", "\n", "ab"])
        assert remembering.check(text) == regex.parse(pattern).check(text), text
