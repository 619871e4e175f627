import json

import msgspec
import pytest

from benchmarks.schemas import Case, Journal, Outcome, Reply, judge, main


def test_offline_it_counts_refusals_and_wrong_verdicts(tmp_path, capsys):
    tests = [{"valid": True, "data": 1}, {"valid": True, "data": "mislabelled"}, {"valid": False, "data": None}]
    lines = [{"id": "a", "schema": {"type": "integer"}, "tests": tests}, {"id": "b", "schema": {"$ref": "#/no"}}]
    (tmp_path / "s.jsonl").write_text("\n".join(map(json.dumps, lines)))

    assert main([str(tmp_path / "s.jsonl"), "--json"]) == 1
    figures = json.loads(capsys.readouterr().out)["offline"]["figures"]
    assert [figures[name] for name in ("schemas", "accepted", "wrongly passed", "wrongly failed")] == [2, 1, 0, 1]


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
    ],
)
def test_replies_are_sorted_by_what_the_caller_got(status, finish, text, outcome):
    case = Case("a", msgspec.Raw(b'{"properties": {"d": {"format": "date-time"}}}'))
    body = json.dumps({"choices": [{"finish_reason": finish, "message": {"content": text}}]})
    assert judge(case, status, body)[0] is outcome


def test_a_journal_remembers_each_side_apart(tmp_path):
    reply = Reply("a", Outcome.VALID, "{}", attempts=2)
    Journal(tmp_path / "run", "front").add(reply)
    assert Journal(tmp_path / "run", "front").replies == {"a": reply}
    assert Journal(tmp_path / "run", "engine").replies == {}
