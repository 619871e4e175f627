"""The engine repeats each prompt, so a row's prompt is also its answer."""

import datetime
import json
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from pydantic import BaseModel

from tests.support import background
from tests.support.batch import batch_here, echo, records, saved
from tests.support.script import Fail, Say
from textgen_cli.batch.fields import Kind, fields_of


class Author(BaseModel):
    name: str
    age: int | None


class Review(BaseModel):
    mood: Literal["好", "差"]
    stars: int
    price: float
    again: bool
    seen: datetime.date
    tags: list[str]
    author: Author | None


SCHEMA = json.dumps(Review.model_json_schema())
ANSWER = {"mood": "好", "stars": 5, "price": 3, "again": True, "seen": "2026-01-02", "tags": ["快"]}
ANSWER["author"] = {"name": "007", "age": None}
COLUMNS = ["mood", "stars", "price", "again", "seen", "tags", "author.name", "author.age"]


@pytest.fixture
def run(service, tmp_path):
    """Returns the exit status, what was said, and the output's rows."""

    def run(rows, *flags, name="out.jsonl", url=service.url):
        source = saved(tmp_path / "in.jsonl", [row if isinstance(row, dict) else {"prompt": row} for row in rows])
        status, said = batch_here(source, "-o", tmp_path / name, "--url", url, *flags)
        return status, said, records(tmp_path / name) if status in (0, 3) else None

    return run


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("jsonl", ["好", 5, 3, True, "2026-01-02", ["快"], "007", None]),
        ("csv", ["好", "5", "3", "true", "2026-01-02", '["快"]', "007", ""]),
        ("xlsx", ["好", 5, 3, True, datetime.datetime(2026, 1, 2), '["快"]', "007", None]),
        ("parquet", ["好", 5, 3.0, True, datetime.date(2026, 1, 2), ["快"], "007", None]),
    ],
)
def test_a_schemas_fields_are_typed_columns(run, tmp_path, kind, values):
    file = tmp_path / "review.json"
    file.write_text(SCHEMA, encoding="utf-16")  # as PowerShell's > saves it
    answers = [json.dumps(each, ensure_ascii=False) for each in (ANSWER, ANSWER | {"author": None})]
    status, _, (first, second) = run(answers, "--schema", file, name=f"out.{kind}")
    assert (status, list(first)) == (0, ["prompt", *COLUMNS, "text", "finish_reason", "error"])
    assert [repr(first[name]) for name in COLUMNS] == list(map(repr, values))
    assert (first["text"], second["author.name"]) == (answers[0], values[-1])


def test_parquet_has_the_schemas_types_even_where_no_row_has_a_value(run, tmp_path):
    assert run([" "], "--schema", SCHEMA, name="out.parquet")[0] == 3
    schema = pq.read_schema(tmp_path / "out.parquet")
    assert [schema.field(name).type for name in COLUMNS] == [
        *(pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.date32()),
        *(pa.list_(pa.string()), pa.string(), pa.int64()),
    ]


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
def test_an_integer_that_is_too_long_keeps_its_digits(run, kind):
    rows = run([str(10**19 + 1)], "--schema", '{"type": "integer"}', name=f"out.{kind}")[2]
    assert rows[0]["answer"] == "10000000000000000001"


def test_columns_that_clash_all_stay(run):
    answer = {"id": 1, "text": "t", "a.b": 2, "a": {"b": 3}}
    schema = {"properties": {"id": {}, "text": {}, "a.b": {}, "a": {"properties": {"b": {}}}}}
    given = {"id": "007", "input_id": "x", "prompt": json.dumps(answer)}
    _, said, (row,) = run([given], "--schema", json.dumps(schema))
    assert row == {
        "input_input_id": "007",
        "input_id": "x",
        "prompt": given["prompt"],
        "id": 1,
        "answer_text": "t",
        "a.b": 2,
        "answer_a.b": 3,
        "text": given["prompt"],
        "finish_reason": "stop",
        "error": None,
    }
    assert "The schema's field text is answer_text" in said


@pytest.mark.parametrize(
    ("schema", "columns"),
    [
        ({"type": "array"}, {"answer": Kind.ANY}),
        ({"enum": [1, 2.5, None]}, {"answer": Kind.NUMBER}),
        ({"properties": {"a": {"type": ["integer", "string"]}, "no": False}}, {"a": Kind.ANY}),
        ({"properties": {"n": {"const": 1}, "next": {"$ref": "#"}}}, {"n": Kind.INTEGER, "next": Kind.ANY}),
        (
            {"oneOf": [{"properties": {"a": {"const": "x"}}}, {"allOf": [{"properties": {"b": {"const": True}}}]}]},
            {"a": Kind.TEXT, "b": Kind.BOOLEAN},
        ),
        ({"properties": {"a": {"anyOf": [{"type": "string"}, {"properties": {"b": {}}}]}}}, {"a": Kind.ANY}),
        ({"properties": {"a": {"type": "array", "items": [{"type": "string"}]}}}, {"a": Kind.ANY}),
    ],
)
def test_the_columns_of_other_schemas(schema, columns):
    assert {field.column.name: field.column.kind for field in fields_of(json.dumps(schema))} == columns


def test_flags_reach_the_engine_and_win_over_a_rows_own(run, service):
    own = {"messages": [{"role": "system", "content": "Own."}, {"role": "user", "content": "b"}]}
    rows = ["a", {"body": own | {"max_completion_tokens": 3, "temperature": 1}}]
    flags = ["--system=Ours.", "--max-tokens=9", "--temperature=0", "--concurrency=1", "--choice=a", "--choice=b"]
    assert [row["text"] for row in run(rows, *flags)[2]] == ["a", "b"]
    first, second = service.engine.requests
    assert {(body["max_tokens"], body["temperature"]) for body in (first, second)} == {(9, 0)}
    assert first["messages"][0]["content"].startswith("Ours.")
    assert second["messages"][0]["content"].startswith("Ours.\nOwn.")


def test_the_preset_flag_wins_over_a_rows_own(run, service):
    own = {"messages": [{"role": "user", "content": "a"}], "preset": "any"}
    assert run([{"body": own}], "--preset=cold")[0] == 0
    assert (service.engine.requests[-1]["temperature"], service.engine.grammar_in(service.engine.requests[-1])) == (
        0,
        None,
    )


@pytest.mark.parametrize("flag", ["--regex=[0-9]+", "--grammar=start: /[0-9]+/", "--grammar=digits.lark"])
def test_a_regex_or_a_grammar_is_enforced(run, flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "digits.lark").write_text("start: /[0-9]+/\r\n", encoding="utf-8-sig")
    status, said, rows = run(["12", "twelve"], flag)
    assert (status, [row["text"] for row in rows]) == (3, ["12", None])
    assert "1 failed: 1 constraint_violation" in said


def cut_below(limit):
    def reply(body):
        (text,) = echo(body).steps
        if text == "refused":
            return Say(Fail(400, "no"))
        return Say(text[:4], finish="length") if len(text) > 8 and body.get("max_tokens", 0) < limit else Say(text)

    return reply


@pytest.mark.parametrize("kind", ["jsonl", "csv", "xlsx", "parquet"])
def test_a_cut_answer_fails_and_is_sent_again_with_a_larger_limit(run, service, kind):
    service.engine.default = cut_below(50)
    answers = ['{"a": 1}', '{"a": 22222}', "refused", '{"a": 33333}']
    flags, name = ["--schema", '{"properties": {"a": {"type": "integer"}}}'], f"out.{kind}"
    status, said, rows = run(answers, *flags, "--max-tokens=5", name=name)
    assert (status, "3 failed: 2 cut, 1 invalid_request." in said, "3 generated" in said) == (3, True, True)
    assert (rows[1]["text"], rows[1]["finish_reason"], rows[1]["error"][:4]) == ('{"a"', "length", "cut:")
    assert not rows[1]["a"]
    assert "add --retry-failed" in run(answers, *flags, "--max-tokens=50", name=name)[1]
    service.engine.requests.clear()
    status, said, rows = run(answers, *flags, "--max-tokens=50", "--retry-failed", name=name)
    assert (status, "1 failed: 1 invalid_request." in said, "5 generated" in said) == (3, True, True)
    assert ([int(row["a"] or 0) for row in rows], len(service.engine.requests)) == ([1, 22222, 0, 33333], 3)


def test_a_cut_answer_fails_wherever_its_constraint_came_from(run, service):
    service.engine.default = cut_below(50)
    chat = {"messages": [{"role": "user", "content": "a long answer"}]}
    rows = [
        {"body": chat | {"preset": "any"}},
        {"body": chat | {"response_format": {"type": "json_object"}}},
        {"url": "/v1/responses", "body": {"input": "a long answer", "max_output_tokens": 5, "preset": "any"}},
        {"url": "/v1/completions", "body": {"prompt": "a long answer", "regex": ".*"}},
        {"body": chat | {"preset": "cold"}},
    ]
    status, said, rows = run(rows)
    assert (status, [bool(row["error"]) for row in rows]) == (3, [True, True, True, True, False])
    assert ("4 failed: 4 cut" in said, "1 stopped at the token limit" in said) == (True, True)
    assert run(["a long answer"], "--preset=any", name="preset.jsonl")[0] == 3
    assert run(["a long answer"], name="free.jsonl")[0] == 0


@pytest.fixture
def stand_in():
    """A service whose reply the test writes. It keeps the bodies that it gets."""

    async def models(_):
        return web.json_response({"data": []})

    async def generate(request):
        server.bodies.append(await request.json())
        return web.json_response(server.reply, status=400 if "error" in server.reply else 200)

    app = web.Application()
    app.add_routes([web.get("/v1/models", models), web.post("/v1/{route:.*}", generate)])
    server = Server(app)
    server.bodies = []
    background.run(server.start_server())
    server.address = str(server.make_url(""))
    yield server
    background.run(server.close())


def test_a_shortened_answer_is_marked(run, stand_in):
    stand_in.reply = {"text": '{"a": "b"}', "finish_reason": "stop", "shortened": True}
    status, said, (row,) = run(
        ["x"], "--schema", '{"properties": {"a": {}}}', "--on-limit=finish", url=stand_in.address
    )
    assert (status, row["a"], row["finish_reason"], "1 shortened" in said) == (0, "b", "shortened", True)
    assert stand_in.bodies[0]["on_limit"] == "finish"


def test_scores_are_columns(run, stand_in):
    scores = {"好": 0.75, "差": 0.25}
    stand_in.reply = {"choices": [{"message": {"content": "好"}, "finish_reason": "stop", "choice_scores": scores}]}
    flags = ["--scores", "--system=Judge."]
    (row,) = run(["x"], *flags, "--choice=好", "--choice=差", url=stand_in.address, name="out.parquet")[2]
    assert (row["text"], row["scores.好"], row["scores.差"]) == ("好", 0.75, 0.25)
    assert stand_in.bodies[0]["choice_scores"] is True
    assert run(["x"], *flags, url=stand_in.address)[2][0]["scores"] == scores


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"text": "a", "finish_reason": "stop"}, "--scores: the service sent none"),
        (
            {"error": {"code": "unsupported_parameter", "param": "choice_scores", "message": "no"}},
            "refuses --scores: no",
        ),
    ],
)
def test_a_flag_that_the_service_cannot_honour_ends_the_run(run, stand_in, reply, cause):
    stand_in.reply = reply
    status, said, _ = run(["x"] * 50, "--scores", "--concurrency=1", url=stand_in.address)
    assert (status, cause in said, len(stand_in.bodies) < 5) == (1, True, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--schema=absent.json"], "--schema: cannot read absent.json"),
        (['--schema={"type": "objet"}'], "--schema: "),
        (['--schema={"type": }'], "not usable JSON"),
        (['--schema={"mood": "good"}'], "would allow any answer"),
        (['--schema={"name": "a", "schema": {"type": "object"}}'], "what is under the key schema"),
        (["--regex=("], "--regex: "),
        (["--grammar=absent.lark"], "--grammar: cannot read absent.lark"),
        (["--choice=yes,no"], "give it once for each"),
        (["--regex=a", "--choice=a", "--choice=b"], "--choice and --regex are different constraints"),
        (["--regex=a", "--scores"], "--scores is for a list of choices"),
        (["--regex=a", "--on-limit=finish"], "is for a JSON answer"),
        (["--system=\udcff"], "is not UTF-8"),
        (["--model=org/name"], "give one of --url"),
        (["--engine=vllm"], "are for --model"),
        (["--sheet=a"], "--sheet is for a workbook"),
        (["--format=openai"], "by custom_id, and the input has none"),
    ],
)
def test_a_mistake_in_the_flags_is_named_before_anything_is_written(run, tmp_path, flags, cause):
    status, said, _ = run(["x"], *flags)
    assert (status, [path.name for path in tmp_path.iterdir()]) == (1, ["in.jsonl"])
    assert cause in said


@pytest.mark.parametrize("flag", ["--system=a", "--temperature=1", "--regex=x"])
def test_other_settings_do_not_mix_into_one_output(run, flag):
    assert run(["x", "x"], "--limit=1")[0] == 0
    assert "has changed since" in run(["x", "x"], flag, "--retry-failed")[1]
