"""The clients that come from npm, at the versions in `pins/javascript`."""

import os
import shutil
from pathlib import Path

from testbed import cache, programs
from testbed.shell import run

_PINS = [Path(__file__).parent / "pins/javascript" / name for name in ("package.json", "package-lock.json")]


def project() -> Path:
    """A folder whose `node_modules` holds them, installed on first use."""

    def install(folder: Path) -> None:
        for each in _PINS:
            shutil.copy(each, folder)
        quiet = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
        run("npm", "ci", *quiet, env={**os.environ, "PATH": path()}, cwd=folder)

    return cache.built("javascript", _PINS, install)


def path() -> str:
    """A PATH that begins with the pinned Node.js."""
    return f"{programs.nodejs().parent}{os.pathsep}{os.environ['PATH']}"
