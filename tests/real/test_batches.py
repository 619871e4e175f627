import json
import os
import random
import subprocess

import pyarrow.parquet as pq
import pytest

from testbed import engines, model
from testbed.hub import Hub
from tests.real.cases import one_engine
from tests.support.background import until
from tests.support.batch import (
    assert_each_row_once,
    batch,
    checkpointed,
    command,
    echoing_service,
    numbered,
    records,
    run_measured,
    saved,
    workbook,
)
from tests.support.manifests import CHECKOUT
from tests.support.serve import TEXTGEN


@one_engine
def test_a_small_batch(served, tmp_path):
    source, output = tmp_path / "reviews.csv", tmp_path / "out.jsonl"
    source.write_text("id,review\n007,太好看了\n008,浪费时间\n", encoding="utf-8-sig")
    assert batch(served.url, source, output, "--template", "评论：{review}", "--preset", "sentiment").returncode == 0
    assert [(row["id"], row["text"] in ("正面", "负面", "中性")) for row in records(output)] == [
        ("007", True),
        ("008", True),
    ]


@one_engine
def test_cut_rows_are_finished_on_a_retry_and_choices_are_scored(served, tmp_path):
    source, output = numbered(tmp_path / "in.csv", 2), tmp_path / "out.jsonl"
    story = {"type": "string", "pattern": "^[a-z ]{1,250}$"}
    schema = {"properties": {"story": story, "again": story}, "required": ["story"]}
    flags = ["--template=Tell a long story about {prompt}.", f"--schema={json.dumps(schema)}", "--temperature=0"]
    assert batch(served.url, source, output, *flags, "--max-tokens=2").returncode == 3
    done = batch(served.url, source, output, *flags, "--max-tokens=8", "--on-limit=finish", "--retry-failed")
    assert done.returncode == 0, done.stderr
    assert [(row["finish_reason"], bool(row["story"])) for row in records(output)] == [("shortened", True)] * 2
    output = tmp_path / "scores.jsonl"
    done = batch(served.url, source, output, "--choice=yes", "--choice=no", "--scores")
    assert done.returncode == 0, done.stderr
    for row in records(output):
        assert row["scores.yes"] + row["scores.no"] == pytest.approx(1, abs=0.01)
        assert row[f"scores.{row['text']}"] >= 0.49


def test_a_workbook_becomes_typed_columns_with_one_command_that_is_killed_once(no_other_engine, tmp_path):
    texts = ["这部电影太好看了", "浪费时间", "还可以", "很好"] * 25  # too many to be done before the kill
    reviews = [[f"{number:03}", text] for number, text in enumerate(texts)]
    workbook(tmp_path / "reviews.xlsx", ["十二月的评论"], [], ["id", "review"], *reviews)
    output = tmp_path / "out.xlsx"
    argv = [
        *(TEXTGEN, "batch", "reviews.xlsx", "-o", "out.xlsx", "--model", f"hf://{model.REPO}"),
        *("--template", "{review}", "--schema", CHECKOUT / "examples/review.json"),
        *("--engine-python", engines.python_for("transformers"), "--concurrency=1"),
    ]
    with Hub(host="127.0.0.1") as hub:
        hub.add(model.REPO, model.folder())
        env = os.environ | engines.ENVIRONMENT["transformers"]
        env |= {"HF_ENDPOINT": hub.endpoint, "HF_HUB_OFFLINE": "0", "XDG_CACHE_HOME": str(tmp_path)}
        with subprocess.Popen(argv, cwd=tmp_path, env=env) as process:
            try:
                until(lambda: checkpointed(output) or process.poll() is not None, 600)
            finally:
                process.kill()
        assert (process.returncode, output.exists()) == (-9, False)
        wanted = checkpointed(output) + 3
        done = subprocess.run([*argv, f"--limit={wanted}"], cwd=tmp_path, env=env, capture_output=True, text=True)
    print(done.stderr)
    assert (done.returncode, "Resuming after row" in done.stderr) == (0, True)
    rows = records(output)
    assert [[row["id"], row["review"]] for row in rows] == reviews[:wanted]
    for row in rows:
        typed = {name: row[name] for name in ("sentiment", "rating", "recommends")}
        assert (typed, [type(value) for value in typed.values()]) == (json.loads(row["text"]), [str, int, bool])


@pytest.mark.matrix
def test_100_000_rows_of_parquet_in_the_memory_of_10_000(tmp_path):
    """Each file is one row group, and the larger holds 50 MB that do not compress."""
    peaks = []
    with echoing_service(tmp_path / "service") as service:
        for count in (10_000, 100_000):
            noise = random.Random(count)
            rows = [{"id": f"{n:07}", "prompt": f"row {n}", "note": noise.randbytes(250).hex()} for n in range(count)]
            source, output = saved(tmp_path / f"{count}.parquet", rows), tmp_path / f"{count}-out.parquet"
            assert pq.read_metadata(source).num_row_groups == 1
            peaks.append(run_measured(command(service.url, source, output), output))
            assert_each_row_once(output, count)
    print(f"peak memory: {peaks[0]} KiB for 10,000 rows, {peaks[1]} KiB for 100,000")
    assert peaks[1] < 1.15 * peaks[0]  # The smaller file does not fill pyarrow's buffer for each column.


@pytest.mark.matrix
def test_100_000_rows_killed_three_times_in_the_memory_of_10_000(tmp_path):
    """On the scripted engine, but too long for the quick tier."""
    small, large = tmp_path / "small.jsonl", tmp_path / "large.jsonl"
    with echoing_service(tmp_path / "service") as service:
        baseline = run_measured(command(service.url, numbered(tmp_path / "small.csv", 10_000), small), small)
        argv = command(service.url, numbered(tmp_path / "large.csv", 100_000), large)
        peak = max(run_measured(argv, large, kill_after) for kill_after in (5_000, 15_000, 30_000, None))
    print(f"peak memory: {baseline} KiB for 10,000 rows, {peak} KiB for 100,000")
    assert_each_row_once(large, 100_000)
    assert peak < 1.1 * baseline
