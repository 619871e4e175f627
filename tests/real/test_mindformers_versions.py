"""Parts that do not belong together are reported as such, with what was found and what is needed."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

from testbed import engines
from tests.support import tiny_models
from textgen_runtime.engines.failures import explain_exit


def failure(*flags, **env):
    """As the operator and the command read it from the worker's log."""
    worker = ["-m", "textgen_runtime.worker", "--backend=mindformers", f"--model={tiny_models.folder('qwen2')}", *flags]
    env = os.environ | engines.ENVIRONMENT["mindformers"] | env
    done = subprocess.run([engines.python_for("mindformers"), *worker], env=env, capture_output=True, text=True)
    return explain_exit(done.returncode, done.stdout + done.stderr)


@pytest.mark.parametrize(
    ("package", "version", "said"),
    [
        ("mindspore", "2.7.1", "MindFormers 1.9.0 needs MindSpore 2.9.0, and this is 2.7.1"),
        ("mindformers", "1.7.0", "textgen needs MindFormers 1.9, and this is 1.7.0"),
    ],
)
def test_another_release_of_a_library(tmp_path, package, version, said):
    (record := tmp_path / f"{package}-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    found = failure(PYTHONPATH=f"{tmp_path}:{engines.ENVIRONMENT['mindformers']['PYTHONPATH']}")
    assert found.reason == "VersionMismatch"
    assert said in found.message


@pytest.mark.skipif(Path("/usr/local/Ascend").exists(), reason="this machine has Ascend's software")
def test_ascend_with_an_old_toolkit_and_no_driver(tmp_path):
    (folder := tmp_path / f"{platform.machine()}-linux").mkdir()
    (folder / "ascend_toolkit_install.info").write_text("package_name=Ascend-cann-toolkit\nversion=8.0.RC2\n")
    found = failure("--device=ascend", ASCEND_HOME_PATH=str(tmp_path))
    assert found.reason == "VersionMismatch"
    assert "needs CANN 9.0.0 and Ascend driver 26.0.RC1, and found CANN 8.0.RC2 and no driver" in found.message


def test_a_dtype_that_the_device_lacks():
    assert "cannot run bfloat16 on CPU: set engine.dtype to float32" in failure("--dtype=bfloat16").message
