from tests.real.cases import one_engine
from tests.support.batch import assert_each_row_once, batch, command, echoing_service, numbered, records, run_measured


@one_engine
def test_a_small_batch(served, tmp_path):
    source, output = tmp_path / "reviews.csv", tmp_path / "out.jsonl"
    source.write_text("id,review\n007,太好看了\n008,浪费时间\n", encoding="gb18030")
    assert batch(served.url, source, output, "--template", "评论：{review}", "--preset", "sentiment").returncode == 0
    assert [(row["id"], row["text"] in ("正面", "负面", "中性")) for row in records(output)] == [
        ("007", True),
        ("008", True),
    ]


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
