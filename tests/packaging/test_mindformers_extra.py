"""The `mindformers` extra resolves, far from the checkout, and is all that `textgen serve` needs for that engine."""

import os
import shutil
import sys

import pytest

from testbed import cache, machine
from testbed.shell import run
from tests.support import serve, tiny_models

pytestmark = [
    pytest.mark.skipif(bool(reason := machine.cannot_run_engines()), reason=reason or ""),
    pytest.mark.xdist_group("engines"),
]


def test_the_command_says_what_to_install_and_then_serves(tmp_path, monkeypatch):
    environment = tmp_path / "venv"
    textgen = environment / "bin/textgen"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "")
    monkeypatch.chdir(tmp_path)

    def install(requirement):
        # uv, and the testbed's cache: MindSpore is gigabytes, which pip would download and unpack a second time.
        command = (sys.executable, "-m", "uv", "pip", "install", "--python", environment / "bin/python", requirement)
        pins = cache.CHECKOUT / "scripts/testbed/pins/mindformers.txt"
        run(*command, "--constraint", pins, env=os.environ | {"UV_CACHE_DIR": str(cache.root() / "downloads" / "uv")})

    def start():
        manifest = tiny_models.service(tiny_models.folder("llama3-tied").as_uri())
        return serve.Serve(tmp_path / "run", manifest, "--cache-dir", tmp_path / "store", textgen=textgen)

    install(cache.CHECKOUT)
    with start() as served:
        assert served.process.wait(120) == 1
    assert 'pip install ".[mindformers]"' in served.said

    install(f"{cache.CHECKOUT}[mindformers]")
    assert list(environment.glob("lib/*/site-packages/torch")) == []
    with start() as served:
        body = {"messages": [{"role": "user", "content": "Yes or no?"}], "guided_choice": ["yes", "no"]}
        reply = served.ready().http.post("/v1/chat/completions", json=body)
    assert reply.json()["choices"][0]["message"]["content"] in ("yes", "no")
    assert {path.name for path in tmp_path.iterdir()} == {"venv", "run", "store"}  # MindFormers left no logs here
    shutil.rmtree(environment)
