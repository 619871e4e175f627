"""An environment with the client libraries that the API is tested against."""

import os
import sys
from pathlib import Path

from testbed import cache
from testbed.shell import run

_PINS = Path(__file__).parent / "pins" / "clients.txt"


def python() -> Path:
    return cache.built("clients", [sys.base_prefix, _PINS], _install) / "bin/python"


def _install(folder: Path) -> None:
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(
        *(sys.executable, "-m", "uv", "pip", "install", "--compile-bytecode"),
        *("--python", folder / "bin/python", "--requirement", _PINS),
        env={**os.environ, "UV_CACHE_DIR": str(cache.root() / "downloads" / "uv")},
        cwd=folder,
    )
