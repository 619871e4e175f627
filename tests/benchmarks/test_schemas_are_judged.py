import json

import pytest

from benchmarks.judging import Outcome, judge
from benchmarks.schemas import main


def test_offline_it_counts_refusals_and_wrong_verdicts(tmp_path, capsys):
    tests = [{"valid": True, "data": 1}, {"valid": True, "data": "mislabelled"}, {"valid": False, "data": None}]
    lines = [{"id": "a", "schema": {"type": "integer"}, "tests": tests}, {"id": "b", "schema": {"$ref": "#/no"}}]
    (tmp_path / "s.jsonl").write_text("\n".join(map(json.dumps, lines)))

    assert main([str(tmp_path / "s.jsonl")]) == 1
    said = capsys.readouterr().out
    assert "a: wrongly failed" in said
    assert "b: refused" in said
    assert [line.split()[0] for line in said.splitlines()[2:]] == ["1"] * 5


@pytest.mark.parametrize(
    ("status", "finish", "text", "outcome"),
    [
        (200, "stop", '{"d": "2024-02-29T10:00:00Z"}', Outcome.VALID),
        (200, "stop", '{"d": "2023-02-29T10:00:00Z"}', Outcome.SILENTLY_INVALID),
        (200, "stop", '{"a": 1, "a": 1}', Outcome.SILENTLY_INVALID),
        (200, "length", "{}", Outcome.TRUNCATED),
        (200, "abort", "{}", Outcome.SERVER_ERROR),
        (400, "", "", Outcome.REFUSED),
        (422, "", "", Outcome.VIOLATION),
        (502, "", "", Outcome.SERVER_ERROR),
        (None, "", "", Outcome.NO_REPLY),
    ],
)
def test_replies_are_sorted_by_what_the_caller_got(status, finish, text, outcome):
    schema = b'{"properties": {"d": {"format": "date-time"}}}'
    body = json.dumps({"choices": [{"finish_reason": finish, "message": {"content": text}}]})
    assert judge(schema, status, body)[0] is outcome
