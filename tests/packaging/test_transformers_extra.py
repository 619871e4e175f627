"""`pip install ".[transformers]"` is all that the quickstart needs, far from the checkout."""

import shlex
import subprocess
import sys

import pytest
import yaml

from testbed import engines, machine, model
from testbed.cache import CHECKOUT
from testbed.shell import run
from tests.support.serve import Serve

pytestmark = [
    pytest.mark.skipif(bool(reason := machine.cannot_run_engines()), reason=reason or ""),
    pytest.mark.xdist_group("engines"),
]


def test_the_quickstart_serves_and_its_curl_line_answers(tmp_path):
    # Only PyTorch is there already, as on a vendor's image: from pip it would be a CUDA build of several gigabytes.
    run(
        engines.torch_prefix() / "bin/python",
        "-m",
        "venv",
        "--system-site-packages",
        "--without-pip",
        tmp_path / "venv",
    )
    pins = [f"--constraint={CHECKOUT}/requirements/{name}.txt" for name in ("image", "transformers")]
    pip = (sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python")
    run(*pip, "install", "--no-compile", *pins, f"{CHECKOUT}[transformers]", cwd=tmp_path)

    manifest = yaml.safe_load((CHECKOUT / "examples/quickstart.yaml").read_text())
    manifest["spec"]["model"]["uri"] = f"file://{model.folder()}"
    env = {"PYTHONPATH": "", "OMP_NUM_THREADS": "1"}
    with Serve(tmp_path, manifest, env=env, textgen=tmp_path / "venv/bin/textgen") as served:
        line = served.hear(r"\n  (curl [^\n]*)\n", seconds=600)[1]
        answer = subprocess.run(shlex.split(line), capture_output=True, text=True, check=True).stdout
    assert yaml.safe_load(answer)["text"] in ("yes", "no")
