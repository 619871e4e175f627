"""The manual's calls, as they are printed. Only the address differs."""

import csv
import os
import re
import subprocess
import sys

from tests.real.cases import on
from tests.support.manifests import CHECKOUT
from tests.support.manual import commands, snippets
from tests.support.serve import TEXTGEN

pytestmark = on("vllm")


def run(served, *command, cwd=None):
    argv = [re.sub(r"http://(127\.0\.0\.1:8000|smol\.default)", served.url, str(part)) for part in command]
    path = f"{TEXTGEN.parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(argv, text=True, cwd=cwd, env={**os.environ, "PATH": path})


def test_the_readme(served):
    assert re.search('"text":"(yes|no)"', run(served, "sh", "-c", *commands("README.md", "curl")))
    assert re.fullmatch(
        r"name=.* is_capital=(True|False)\n", run(served, sys.executable, "-c", *snippets("README.md", "python"))
    )


def test_the_api_page(served):
    assert run(served, sys.executable, "-c", *snippets("docs/api.md", "python")).strip() in ("正面", "负面", "中性")


def test_the_batch_page(served, tmp_path):
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    run(
        served, "sh", "-c", *commands("docs/batch.md", "textgen batch examples/reviews.csv -o sentiments"), cwd=tmp_path
    )
    rows = list(csv.DictReader((tmp_path / "sentiments.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["id"], row["finish_reason"]) for row in rows] == [("001", "stop"), ("002", "stop"), ("003", "stop")]
