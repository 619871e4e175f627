"""Runs `textgen serve` as a user would, and reads what it says."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import openai
import yaml

from tests.support.background import until

TEXTGEN = Path(sys.executable).with_name("textgen")


class Serve:
    def __init__(self, folder, manifest, *flags, env=None, textgen=TEXTGEN, terminal=None):
        """With no `manifest`, the flags say what to serve. With `terminal`, a file descriptor, stdout goes there."""
        folder.mkdir(parents=True, exist_ok=True)
        self.file, self._stderr, self._stdout = folder / "service.yaml", folder / "stderr", folder / "stdout"
        if manifest is not None:
            self.write(manifest)
            flags = (self.file, *flags)
        with self._stderr.open("w") as stderr, self._stdout.open("w") as stdout:
            self.process = subprocess.Popen(
                [textgen, "serve", "--port=0", "--admin-port=0", *flags],
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=terminal or stdout,
                stderr=stderr,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def said(self):
        return self._stderr.read_text(errors="replace")  # Its last character may be half written.

    @property
    def log(self):
        return self._stdout.read_text()

    def write(self, manifest):
        staged = self.file.with_suffix(".new")
        staged.write_text(yaml.safe_dump(manifest, allow_unicode=True))
        staged.replace(self.file)

    def hear(self, pattern, seconds=60):
        def said():
            exited = self.process.poll() is not None
            found = re.search(pattern, self.said, re.DOTALL)
            assert found or not exited, f"textgen serve exited:\n{self.said[-6000:]}"
            return found

        return until(said, seconds)

    def ready(self, seconds=600):
        self.url = self.hear(r"Ready: \S+ at (\S+)/v1", seconds)[1]
        self.admin_url = self.hear(r"Status and metrics: (\S+)")[1]
        self.engine_url = self.hear(r"Waiting for \w+ at (\S+)\.")[1]
        self.http = httpx.Client(base_url=self.url, timeout=300)
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="unused", max_retries=0, _strict_response_validation=True
        )
        return self

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
