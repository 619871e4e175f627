import datetime
import decimal
import re
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.batch import batch_here, records, saved, workbook
from textgen_cli.batch.rows import Result
from textgen_cli.batch.source import open_source
from textgen_cli.batch.xlsx import reading, writing
from textgen_cli.console import UserError

HEADER, ROW = ["id", "review"], ["007", "很好"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.xlsx"


@pytest.fixture
def convert(service, tmp_path):
    def convert(source, kind, *flags):
        output = tmp_path / f"out.{kind}"
        status, said = batch_here(source, "-o", output, "--url", service.url, *flags)
        assert status == 0, said
        return output

    return convert


def prompts(path, template="{id} {review}", sheet=None):
    rows = open_source(path, template, None, sheet)
    return [row.ask.error if isinstance(row.ask, Result) else row.ask.body["prompt"] for row in rows]


def rewrite_sheet(path, pattern, replacement, name="xl/worksheets/sheet1.xml"):
    """Makes the file say what other programs write, and openpyxl does not."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    parts[name], count = re.subn(pattern, replacement, parts[name], count=1)
    assert count
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    "rows",
    [
        [["十二月的评论"], [], HEADER, ROW],
        [[], [None, *HEADER], [None, *ROW]],
        [HEADER, [], [" ", None], ROW, HEADER, []],
        [[" ID", "Review "], [*ROW, "a note with no heading"]],
    ],
    ids=["title", "offset", "empty rows and a repeated header", "other spelling"],
)
def test_every_layout_of_a_sheet_gives_the_same_rows(path, rows):
    assert prompts(workbook(path, *rows)) == ["007 很好"]


def test_a_title_of_two_cells_is_no_header(path, tmp_path):
    rows = [["Review", "Kettle"], ["id", "review", "stars"], ["1", "good", "5"], ["2", "bad", "1"]]
    (table := tmp_path / "in.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    assert prompts(workbook(path, *rows), "{review}") == prompts(table, "{review}") == ["good", "bad"]


def test_a_merged_cell_counts_in_each_of_its_rows(path):
    book = openpyxl.load_workbook(workbook(path, HEADER, ROW, [None, "b"], [None, "c"]))
    book.active.merge_cells("A2:A3")
    book.save(path)
    assert prompts(path) == ["007 很好", "007 b", " c"]


def test_a_retry_keeps_the_answers_of_a_workbook_that_was_moved_away(path, convert, service):
    flags = (workbook(path, HEADER, ROW), "xlsx", "--template={review}")
    convert(*flags).rename(path.with_name("kept.xlsx"))
    service.engine.requests.clear()
    assert openpyxl.load_workbook(convert(*flags, "--retry-failed")).active.max_row == 2
    assert not service.engine.requests


@pytest.mark.parametrize("text", ["id, prompt\n1, =1+1\n", "id|prompt\n1|=1+1\n"])
def test_text_that_began_no_cell_of_a_spreadsheet_does_not_become_a_formula(tmp_path, convert, text):
    (source := tmp_path / "in.csv").write_text(text)
    assert [row["prompt"] for row in records(convert(source, "csv"))] == ["'=1+1"]


def test_a_sheet_that_understates_its_size_loses_nothing(path):
    rewrite_sheet(workbook(path, HEADER, ROW, [*ROW, "note"]), '<dimension ref="[^"]*"', '<dimension ref="A1"')
    assert [row.values["column_3"] for row in open_source(path, "{id}", None)][1:] == ["note"]


def test_the_sheet_is_found_by_its_header_or_asked_for(path, capsys):
    assert prompts(workbook(path, ["Read me"], Data=[HEADER, ROW])) == ["007 很好"]
    assert "Reading the sheet Data" in capsys.readouterr().err
    workbook(path, HEADER, ROW, May=[HEADER, ["1", "差"]])
    assert prompts(path, sheet="May") == ["1 差"]
    for sheet, cause in ((None, "on the sheets Sheet, May: choose one with --sheet"), ("x", "one of Sheet, May")):
        with pytest.raises(UserError, match=cause):
            prompts(path, sheet=sheet)


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (7, "000", "007"),
        (1234, "000", "1234"),
        (600001, r"000\-0000", "060-0001"),
        (0.255, "0%", "25.5%"),
        (0.1 + 0.7, "General", "0.8"),
        (13800138000, "General", "13800138000"),
        (True, "General", "true"),
        (datetime.date(2026, 1, 2), "m/d/yy", "2026-01-02"),
        (datetime.datetime(2026, 1, 2, 3, 4), "yyyy-mm-dd hh:mm", "2026-01-02T03:04:00"),
        ("a_x000D_\nb _xD83D__xDE00_", "General", "a\nb 😀"),
        ("photo_x1024_a.png", "General", "photo_x1024_a.png"),
    ],
)
def test_a_cell_reads_as_its_author_meant_it(path, value, number_format, text):
    book = openpyxl.load_workbook(workbook(path, ["id"], [value]))
    book.active["A2"].number_format = number_format
    book.save(path)
    assert prompts(path, "{id}") == [text]


def test_a_formula_gives_its_result_and_a_cell_with_none_fails_its_row(path):
    workbook(path, HEADER, ROW, ["1", "=1+1"], ["2", "=2+2"], ["3", "#N/A"], ["4", '=""'])
    rewrite_sheet(path, r"<f>1\+1</f><v ?/?>(</v>)?", "<f>1+1</f><v>2</v>")
    rewrite_sheet(path, '<c r="B6"', '<c r="B6" t="str"')
    assert [text[:52] for text in prompts(path)] == [
        *("007 很好", "1 2"),
        "row 4: review is a formula that was never calculated",
        "row 5: review holds the error #N/A",
        "4 ",
    ]


def test_the_zero_that_a_library_saves_for_a_formula_is_no_result(path):
    workbook(path, HEADER, ["1", "=1-1"], ["2", 0])
    rewrite_sheet(path, r"</f><v ?/?>(</v>)?", "</f><v>0</v>")
    assert [text[:52] for text in prompts(path)] == ["row 2: review is a formula that was never calculated", "2 0"]
    rewrite_sheet(path, ' fullCalcOnLoad="1"', "", "xl/workbook.xml")  # as a spreadsheet saves it
    assert prompts(path) == ["1 0", "2 0"]


def test_a_workbook_that_cannot_be_read_says_why(path, monkeypatch):
    with pytest.raises(UserError, match="no header with id and review; it seems to have id, comment"):
        prompts(workbook(path, ["Title"], ["id", "comment"], ROW))
    rewrite_sheet(workbook(path, HEADER, ROW), "</sheetData>", "")
    with pytest.raises(UserError, match=r"no \.xlsx workbook that can be read"):
        prompts(path)
    monkeypatch.setattr(reading, "MAX_HELD_BYTES", 100)
    with pytest.raises(UserError, match="save it as CSV, which can have any size"):
        prompts(workbook(path, HEADER, ROW))


def test_more_rows_than_a_sheet_holds_are_refused_before_any_is_sent(service, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_MAX_ROWS", 1)
    source = saved(tmp_path / "in.jsonl", [{"prompt": "a"}] * 2)
    assert "this needs 2: write .parquet" in batch_here(source, "-o", tmp_path / "o.xlsx", "--url", service.url)[1]
    assert not service.engine.requests


def test_a_workbook_keeps_its_types_and_formats(convert, path):
    row = ["007", 1.5, 0.25, True, datetime.datetime(2026, 1, 2), None, "好"]
    book = openpyxl.load_workbook(workbook(path, [*"abcdef", "prompt"], row))
    book.active["C2"].number_format = "0%"
    book.save(path)
    cells = openpyxl.load_workbook(convert(path, "xlsx")).active[2]
    assert ([cell.value for cell in cells[:7]], cells[2].number_format) == (row, "0%")
    assert list(records(convert(path, "parquet"))[0].values())[:7] == row
    assert list(records(convert(path, "jsonl"))[0].values())[:5] == [*row[:4], "2026-01-02T00:00:00"]


def test_text_stays_text(convert, tmp_path):
    texts = ["=1+1", "@SUM(A1)", "#N/A", "007", " a\x1b[0m _x0041_ <r>&</r> "]
    source = saved(tmp_path / "in.jsonl", [{"=name": text, "prompt": text} for text in texts])
    output = convert(source, "xlsx")
    cells = [cell for row in openpyxl.load_workbook(output).active for cell in row if cell.value]
    assert {cell.data_type for cell in cells} == {"s"}
    assert prompts(output, "{=name}") == prompts(output, "{text}") == texts
    assert [row["'=name"] for row in records(convert(source, "csv"))] == ["'=1+1", "'@SUM(A1)", *texts[2:]]


def test_a_text_too_long_for_a_cell_goes_on_in_the_next(convert, tmp_path):
    long = "好" * 30_000 + "😀" * 20_000
    (row,) = records(convert(saved(tmp_path / "in.jsonl", [{"note": long, "prompt": "a"}]), "xlsx"))
    pieces = [row["note"], row["note (2)"], row["note (3)"]]
    assert ("".join(pieces), row["text"]) == (long, "a")
    assert max(len(piece.encode("utf-16-le")) // 2 for piece in pieces) <= 32_767


def test_parquet_keeps_its_columns_exactly(convert, tmp_path):
    table = pa.table(
        {
            "prompt": pa.array(["好", "差"]).dictionary_encode(),
            "small": pa.array([0.1, None], pa.float32()),
            "price": [decimal.Decimal("1.50"), None],
            "at": pa.array([1, None], pa.timestamp("ns", "UTC")),
            "nested": [{"a": [1]}, None],
            "blob": [b"\xff", None],
            "text": [2**63 - 1, None],
        }
    )
    pq.write_table(table, source := tmp_path / "in.parquet", row_group_size=1)
    output = pq.read_table(convert(source, "parquet"))
    assert output.select(range(7)).equals(pq.read_table(source).rename_columns({"text": "input_text"}))
    assert output["text"].to_pylist() == ["好", "差"]
    assert list(records(convert(source, "csv"))[0].values())[:7] == [
        *("好", "0.1", "1.50", "1970-01-01 00:00:00.000000001Z", '{"a":[1]}', "/w==", str(2**63 - 1))
    ]
    with pytest.raises(UserError, match="blob holds bytes, not text"):
        prompts(source, "{blob}")


def test_parquet_can_hold_conversations(convert, tmp_path):
    source = saved(tmp_path / "in.parquet", [{"messages": [{"role": "user", "content": "好"}]}])
    assert records(convert(source, "jsonl"))[0]["text"] == "好"


def test_a_column_of_json_gets_the_type_that_holds_all_of_it(convert, tmp_path):
    columns = {"numbers": [1, 2.5], "long": [2**60, 1], "mixed": [1, "a"], "lists": [[], [1]], "objects": [{}, None]}
    rows = [{"prompt": "a"} | {name: values[index] for name, values in columns.items()} for index in (0, 1)]
    table = pq.read_table(convert(saved(tmp_path / "in.jsonl", rows), "parquet"))
    assert table.select(list(columns)).to_pydict() == columns | {"mixed": ["1", "a"], "objects": ["{}", None]}
