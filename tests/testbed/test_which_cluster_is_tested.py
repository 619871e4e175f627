"""The end-to-end tests never wander onto a cluster that nobody named, and never skip unseen."""

import os
import shutil
import subprocess
import sys

import pytest

from testbed import cluster, target
from testbed.cache import CHECKOUT
from testbed.errors import SetupError


@pytest.fixture(autouse=True)
def kubeconfig(tmp_path, monkeypatch):
    """Someone's current kubeconfig, and no other setting."""
    path = tmp_path / "production"
    path.touch()
    monkeypatch.setenv("KUBECONFIG", str(path))
    for name in (target.KUBECONFIG, target.VALUES, target.HOST_ADDRESS, "CI"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(cluster, "inside", lambda: False)
    return path


def test_the_current_kubeconfig_is_not_used():
    with pytest.raises(SetupError):
        target.current()


def test_a_named_cluster_needs_its_values(kubeconfig, monkeypatch):
    monkeypatch.setenv(target.KUBECONFIG, str(kubeconfig))
    with pytest.raises(SetupError, match=target.VALUES):
        target.current()


def test_commands_carry_the_named_kubeconfig(tmp_path, monkeypatch):
    for name in ("kind", "values.yaml", "kubectl"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv(target.KUBECONFIG, str(tmp_path / "kind"))
    monkeypatch.setenv(target.VALUES, str(tmp_path / "values.yaml"))
    assert target.current().kubectl("get") == [f"{tmp_path}/kubectl", f"--kubeconfig={tmp_path}/kind", "get"]


@pytest.mark.parametrize(
    ("ci", "status", "said"),
    [("", 0, "Skipped the packaging tier: git is not installed"), ("true", 1, "CI must run the packaging tier")],
)
@pytest.mark.parametrize("processes", ["-n0", "-n1"])
def test_a_tier_that_cannot_run_is_named_and_fails_ci(tmp_path, ci, status, said, processes):
    shutil.copy(CHECKOUT / "tests/conftest.py", tmp_path)
    (tmp_path / "packaging").mkdir()
    (tmp_path / "packaging/test_it.py").write_text("def test_it(): pass")
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-c",
            CHECKOUT / "pyproject.toml",
            "--rootdir=.",
            "--confcutdir=.",
            "-mpackaging",
            processes,
            ".",
        ],
        cwd=tmp_path,
        env={**os.environ, "PATH": str(tmp_path), "CI": ci},
        capture_output=True,
        text=True,
    )
    assert said in done.stdout
    assert done.returncode == status
