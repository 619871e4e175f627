import pytest

from textgen_cli.batch.rows import Result
from textgen_cli.batch.source import open_source
from textgen_cli.console import UserError

CLEAN = 'id,review\n007,"很好, 真的\n推荐"\n1.50,"说 ""好"" 的人"\n'
ROWS = [("007", "评论：很好, 真的\n推荐"), ("1.50", '评论：说 "好" 的人')]


def read(tmp_path, content, template="评论：{review}", encoding=None, name="in.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    source = open_source(path, template, encoding)
    rows = list(source)
    assert len(rows) == source.count
    return rows


def outcomes(rows):
    return [row.ask.error if isinstance(row.ask, Result) else row.ask.body["prompt"] for row in rows]


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16, big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": 'id;review\n007;"很好, 真的\n推荐"\n1.50;"说 ""好"" 的人"\n',
    "sep line": 'sep=;\nid;review\n007;"很好, 真的\n推荐"\n1.50;"说 ""好"" 的人"\n',
    "tabs": 'id\treview\n007\t"很好, 真的\n推荐"\n1.50\t"说 ""好"" 的人"\n',
    "spaces after commas": 'id, review\n007, "很好, 真的\n推荐"\n1.50, "说 ""好"" 的人"\n',
    "title": "Reviews, December\n\n" + CLEAN,
    "title that is a column's name": "Review,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n1.50", "\n\n,\n1.50") + ",\n\n",
    "empty columns": 'id,review,,\n007,"很好, 真的\n推荐",,\n1.50,"说 ""好"" 的人",,\n',
    "header in another case": CLEAN.replace("review", " Review "),
    "two files joined": CLEAN.replace("\n1.50", "\n\ufeffid,review\n1.50"),
    "no final newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, content):
    rows = read(tmp_path, content)
    assert list(zip((row.values["id"] for row in rows), outcomes(rows), strict=True)) == ROWS


def test_one_column_needs_no_quotes_around_a_comma(tmp_path):
    assert outcomes(read(tmp_path, 'prompt\nGood, very\n"a\nb"\n', None)) == ["Good, very", "a\nb"]


@pytest.mark.parametrize("odd", ["Text, call or write", "text"])
def test_in_one_column_a_row_that_looks_like_a_header_is_a_row(tmp_path, odd):
    for rows in (["Hello", odd, "Bye", "See you, then", "Later"], ["Hello", odd]):
        assert outcomes(read(tmp_path, "\n".join(["text", *rows]), "{text}")) == rows


def test_what_is_left_out_or_not_sent_is_said(tmp_path, capsys):
    read(tmp_path, SAVED["title"])
    assert "is line 3" in capsys.readouterr().err
    assert outcomes(read(tmp_path, '{"prompt": "a", "body": "b", "guided_choice": ["c"]}', None)) == ["a"]
    assert "only copied to the output: guided_choice" in capsys.readouterr().err


def test_a_tsv_that_quotes_nothing(tmp_path):
    assert outcomes(read(tmp_path, 'id\tprompt\n1\t"Good" film\n2\t"so\n', None)) == ['"Good" film', '"so']


def test_two_stray_quotes_in_a_tsv_do_not_join_its_rows(tmp_path, capsys):
    rows = read(tmp_path, 'id\tprompt\n1\t"so it began\n2\tfine\n\n3\ta screen of 15"\n', None)
    assert outcomes(rows) == ['"so it began', "fine", 'a screen of 15"']
    assert "quotes are read as text, such as that in line 2" in capsys.readouterr().err


def test_a_bad_row_is_named_and_keeps_its_cells(tmp_path):
    rows = read(tmp_path, "id,review\n1,good, very\n2\n3, \n4,fine\n")
    assert outcomes(rows) == [
        "line 2 has 3 cells and the header 2: quote a cell that holds ','",
        "line 3 has no review",
        "line 4 has nothing in review",
        "评论：fine",
    ]
    assert rows[0].values["review"] == "good, very"


def test_an_unquoted_comma_is_noticed_where_it_pushes_out_only_an_empty_cell(tmp_path):
    rows = read(tmp_path, "id,review,note\n1,good, but slow,\n2,bad, and slow,x\n3,fine,\n")
    shifted = [f"line {line} has 4 cells and the header 3: quote a cell that holds ','" for line in (2, 3)]
    assert outcomes(rows) == [*shifted, "评论：fine"]


@pytest.mark.parametrize("content", ["id,review,note\n1,good,x,\n2,fine,,\n", "id,review\n1,good,\n2,fine\n"])
def test_a_spare_delimiter_that_shifts_nothing_is_no_fault(tmp_path, content):
    assert outcomes(read(tmp_path, content)) == ["评论：good", "评论：fine"]


def test_a_template_leaves_json_and_values_with_braces_alone(tmp_path):
    rows = read(tmp_path, "id,review\n1,{id}\n", '{"a": {"b": 1}} {{id}} {review}')
    assert outcomes(rows) == ['{"a": {"b": 1}} {id} {id}']


def test_json_lines_of_prompts_and_of_rows(tmp_path):
    rows = read(tmp_path, '"one"\n\n{"prompt": "two\u2028"}\n{"prompt": \n[1]\n', None, name="in.jsonl")
    assert outcomes(rows)[:2] == ["one", "two\u2028"]
    assert [outcome[:27] for outcome in outcomes(rows)[2:]] == [f"line {line} is not a JSON object" for line in (4, 5)]
    assert outcomes(read(tmp_path, '{"review": 1.50}', name="in.txt")) == ["评论：1.50"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,review\n1,café très bien\n".encode("cp1252"), "not UTF-8: see line 2. Pass --encoding"),
        ("id,review\n1,Größe müßig\n".encode("cp1252"), "Pass --encoding"),
        ("id,review\n1,とても良い映画です\n".encode("shift_jis"), "Pass --encoding"),
        ("id,comment\n1,a\n", "no header with review; it seems to have id, comment"),
        ("review,review\n1,a\n", "two columns named review"),
        ('id,review\n1,ok\n2,"open\n3,ok\n', "line 3: unexpected end of data"),
        ("id,review\n\n", "has no rows"),
        ("", "it is empty"),
        (CLEAN.encode("gb18030"), "--encoding, such as gb18030 for Chinese"),
        ("review\n배송이 빨라요\n".encode("cp949"), "line 2. .*cp932 for Japanese, cp949 for Korean or cp1252"),
        ("id,review\n1,a\n".encode("utf-16-be"), "holds zero bytes: save it as UTF-8, or pass --encoding"),
        pytest.param(b"review\n" + b"fine\n" * 30_000 + b"caf\xe9\n", "see line 30002", id="a late fault"),
        (b"PK\x03\x04", "no .xlsx workbook that can be read"),
        (b"\xd0\xcf\x11\xe0", "an .xls workbook, or one with a password"),
        (b"PAR1\x15\x00", "a Parquet file that cannot be read"),
        ('review\n"Good" film\n', "line 2: the line's end expected"),
        ('[\n"one",\n"two"\n]', "is one JSON array"),
        ('{"comment": "a"}', "has no key review; it has comment"),
        ('{"a": 1,\n"review": 2}', "is not JSON Lines"),
    ],
)
def test_a_file_that_cannot_be_read_for_sure_says_why(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1252", "café"), ("gb18030", "很好"), ("cp949", "배송이 빨라요"), ("cp932", "①良い"), ("utf-16-be", "好")],
)
def test_a_stated_encoding_is_used(tmp_path, encoding, text):
    assert outcomes(read(tmp_path, f"id,review\n1,{text}\n".encode(encoding), encoding=encoding)) == [f"评论：{text}"]


def test_a_byte_order_mark_wins_over_the_flag(tmp_path):
    assert outcomes(read(tmp_path, CLEAN.encode("utf-8-sig"), encoding="gb18030")) == [text for _, text in ROWS]


@pytest.mark.parametrize("encoding", ["korean-ish", "hex"])
def test_an_unknown_encoding_is_named(tmp_path, encoding):
    with pytest.raises(UserError, match=f"'{encoding}' is not an encoding; try gb18030"):
        read(tmp_path, CLEAN, encoding=encoding)


def test_characters_and_line_ends_survive_the_edges_of_blocks(tmp_path):
    content = "review\r\n" + '"好\r\n的"\r\n' * 25_000 + "长" * 70_000
    assert outcomes(read(tmp_path, content, "{review}")) == ["好\n的"] * 25_000 + ["长" * 70_000]


def test_columns_that_share_a_name_all_stay(tmp_path):
    (row,) = read(tmp_path, "a,a,a_2,,review\n1,2,3,4,5\n")
    assert row.values == {"a": "1", "a_2_2": "2", "a_2": "3", "column_4": "4", "review": "5"}
