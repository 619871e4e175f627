import json

import pytest

from benchmarks import accuracy, examples
from benchmarks.answers import Answer
from benchmarks.examples import Example
from benchmarks.figures import BenchmarkError
from tests.support.script import Fail, Say
from tests.support.scripted_engine import ScriptedEngine

PROMPTS = {"prompt": "Which?", "restated": "Which of these?"}
CHOICE = {**PROMPTS, "choice": ["red", "blue"], "expected": "red"}
EXTRACTION = {**PROMPTS, "schema": {"required": ["city"]}, "expected": {"city": "Oslo", "nights": 1}}


def written(path, *lines):
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return path


def figures(ours, bare):
    common = {"set": "colours", "example": Example(**CHOICE)}
    results = [
        accuracy.Result(**common, line=line, wording=wording, ours=Answer(score=own), bare=Answer(score=other))
        for wording in PROMPTS
        for line, (own, other) in enumerate(zip(ours, bare, strict=True))
    ]
    return {figure.what: figure for figure in accuracy.figures(results, rounds=2)}


def test_examples_are_read_by_set_and_line(tmp_path):
    file = written(tmp_path / "mixed.jsonl", CHOICE, "", EXTRACTION)
    assert examples.read([file]) == {"mixed": {1: Example(**CHOICE), 3: Example(**EXTRACTION)}}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("not JSON", "malformed"),
        ({"prompt": "Which?"}, "`restated`"),
        ({**PROMPTS, "expected": "red"}, "either `choice` or `schema`"),
        ({**CHOICE, "schema": {}}, "either `choice` or `schema`"),
        ({**CHOICE, "expected": "green"}, "'green', and must be one of"),
        ({**EXTRACTION, "expected": {}}, "at least one field"),
        ({**EXTRACTION, "expected": {"town": "Oslo"}}, "does not satisfy"),
        ({**EXTRACTION, "schema": {"type": "thing"}}, "not a usable JSON Schema"),
    ],
)
def test_a_bad_example_is_refused_with_its_line(tmp_path, line, reason):
    with pytest.raises(BenchmarkError, match=rf"bad\.jsonl, line 2: .*{reason}"):
        examples.read([written(tmp_path / "bad.jsonl", CHOICE, line)])


def test_an_empty_file_and_a_repeated_name_are_refused(tmp_path):
    with pytest.raises(BenchmarkError, match="holds no example"):
        examples.read([written(tmp_path / "empty.jsonl")])
    with pytest.raises(BenchmarkError, match="are named 'a'"):
        examples.read([written(tmp_path / "a.jsonl", CHOICE), written(tmp_path / "a.json", CHOICE)])


@pytest.mark.parametrize(
    ("example", "answer", "score"),
    [
        (CHOICE, "red", 1),
        (CHOICE, "blue", 0),
        (EXTRACTION, '{"nights": 1.0, "city": " OSLO ", "more": 2}', 1),
        (EXTRACTION, '{"city": "Oslo", "nights": true}', 0.5),
        (EXTRACTION, '{"nights": 1}', 0.5),
        (EXTRACTION, '{"city": "Oslo", "nig', 0),
        (EXTRACTION, '["Oslo", 1]', 0),
        ({**EXTRACTION, "expected": {"city": [{"name": "Oslo"}]}}, '{"city": [{"name": "oslo"}]}', 1),
    ],
)
def test_a_choice_is_scored_whole_and_an_extraction_by_field(example, answer, score):
    assert Example(**example).score(answer) == score


def test_each_share_gives_a_ratio_and_only_all_sets_have_a_target():
    found = figures(ours=[1, 1, 1, 0.5], bare=[1, 1, 1, 0])
    overall = found["Right answers, all sets, constraint not restated"]
    assert (overall.values, overall.behind, overall.missed) == ([1, 1.5], "3.5 against 3 of 4: 1.17x", True)
    assert not found["Right answers, all sets, constraint restated"].missed
    assert found["Right answers, colours, constraint not restated"].at_least is None


@pytest.mark.parametrize(("bare", "unit"), [([1, 0], "x"), ([0, 0], "")])
def test_a_share_with_no_right_bare_answer_still_gives_a_figure(bare, unit):
    figure = figures(ours=[1, 1], bare=bare)["Right answers, colours, constraint restated"]
    assert (figure.values, figure.unit) == ([2], unit)


def test_both_sides_get_the_same_requests_and_failures_are_counted():
    with ScriptedEngine() as bare, ScriptedEngine() as ours:
        bare.script(Say("red", finish="length"), Say(Fail(500, "broken")))
        ours.script(*["red"] * 4)
        batches = accuracy.compare(bare.url, ours.url, {"colours": {1: Example(**CHOICE)}}, scores=True)
        results = [result for batch in batches for result in batch]
    assert [request["messages"][0]["content"] for request in bare.requests] == list(PROMPTS.values())
    assert list(ours.requests) == [each for sent in bare.requests for each in (sent, {**sent, "choice_scores": True})]
    assert [(result.bare.score, result.ours.score) for result in results] == [(0, 1), (0, 1)]
    # A server that ignores `choice_scores`, as this one does, has not done what was to be measured.
    assert accuracy.figures(results, rounds=1)[-1].behind == "2 of ours and 1 of bare vLLM's"
