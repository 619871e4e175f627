import json
import re
import subprocess

import pytest
import yaml

from testbed import model
from tests.real.cases import on
from tests.support.serve import TEXTGEN


@on("vllm")
def test_plan_foretells_the_cache_that_vllm_reports(served, tmp_path):
    reported = int(re.search(r"KV cache size: ([\d,]+) tokens", served.said)[1].replace(",", ""))
    manifest = yaml.safe_load(served.file.read_text())
    manifest["spec"]["model"] = {"uri": model.folder().as_uri()}  # The hub stand-in has closed.
    (file := tmp_path / "service.yaml").write_text(yaml.safe_dump(manifest))

    plan = json.loads(subprocess.run([TEXTGEN, "plan", file, "--json"], capture_output=True, check=True).stdout)

    assert plan["fit"]["cacheTokens"] == pytest.approx(reported, rel=0.01)  # vLLM counts in whole blocks.
