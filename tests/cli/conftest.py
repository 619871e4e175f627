import json
import subprocess
import sys

import pytest
import yaml

from tests.support.batch import echo, echoing_service
from tests.support.manifests import CHECKOUT, manifest
from tests.support.serve import TEXTGEN

_STAND_IN = """#!{python}
import os, sys
if "-m" not in sys.argv:
    sys.exit(print("0.32.0"))
if "--unheard-of" in sys.argv:
    sys.exit("main.py: error: unrecognized arguments: --unheard-of")
print("engine pid", os.getpid(), flush=True)
os.chdir({checkout!r})
port = next(argument for argument in sys.argv if argument.startswith("--port="))
os.execv(sys.executable, [sys.executable, "-m", "tests.support.scripted_engine", port, "--token-seconds=0.02"])
"""


@pytest.fixture
def scripted_python(tmp_path):
    """Passes for a Python that has vLLM, and runs the scripted engine."""
    path = tmp_path / "python"
    path.write_text(_STAND_IN.format(python=sys.executable, checkout=str(CHECKOUT)))
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def _echoing(tmp_path_factory):
    with echoing_service(tmp_path_factory.mktemp("echo")) as both:
        yield both


@pytest.fixture
def service(_echoing):
    """A real front. Its engine, `service.engine`, repeats the last message unless it is scripted."""
    _echoing.engine.default = echo
    _echoing.engine.requests.clear()
    return _echoing


@pytest.fixture
def weights(tmp_path):
    folder = tmp_path / "weights"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "architectures": ["LlamaForCausalLM"]}))
    (folder / "tokenizer.json").write_text("{}")
    (folder / "model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    return folder


@pytest.fixture
def textgen(tmp_path):
    """Runs a command on a manifest with these sections."""

    def run(command, *flags, env=None, **sections):
        file = tmp_path / "service.yaml"
        file.write_text(yaml.safe_dump(manifest(**sections)))
        return subprocess.run([TEXTGEN, command, file, *flags], capture_output=True, text=True, env=env, timeout=100)

    return run
