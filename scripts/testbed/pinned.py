"""Python environments for programs whose pins conflict with ours: one for each file in `pins`."""

import os
import sys
from pathlib import Path

from testbed import cache
from testbed.shell import run


def pins(name: str) -> Path:
    return Path(__file__).parent / "pins" / f"{name}.txt"


def python(name: str) -> Path:
    """The Python of that environment, installed on first use."""

    def build(folder: Path) -> None:
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        install(folder, "--requirement", pins(name))

    return cache.built(name, [sys.base_prefix, pins(name)], build) / "bin/python"


def install(environment: Path, *arguments: str | Path) -> None:
    run(
        *(sys.executable, "-m", "uv", "pip", "install", "--python", environment / "bin/python", *arguments),
        env={**os.environ, "UV_CACHE_DIR": str(cache.root() / "downloads" / "uv")},
        cwd=environment,
    )
