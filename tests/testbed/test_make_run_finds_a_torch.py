"""Which build of PyTorch scripts/install_torch.py asks for. pip and uv are stand-ins, which record and may fail."""

import subprocess

import pytest

import install_torch


@pytest.mark.parametrize(
    ("gpu", "failing", "last"),
    [
        (False, (), "torch==2.13.0+cpu"),
        (False, ("+cpu",), "--torch-backend=cpu torch==2.13.0"),
        (False, ("+cpu", "--torch-backend"), "pip install torch==2.13.0"),
        (True, (), "--torch-backend=auto torch==2.13.0"),
    ],
)
def test_the_smallest_build_that_fits_comes_first(monkeypatch, gpu, failing, last):
    asked = []

    def run(command, **_):
        asked.append(" ".join(command))
        return subprocess.CompletedProcess(command, any(word in asked[-1] for word in failing))

    monkeypatch.setattr(install_torch.subprocess, "run", run)
    monkeypatch.setattr(install_torch.importlib.util, "find_spec", lambda _: None)
    monkeypatch.setattr(install_torch.shutil, "which", lambda _: gpu)
    monkeypatch.setattr(install_torch.os, "access", lambda *_: False)
    install_torch.main()
    assert asked[-1].endswith(last)
