"""Chromium, and an environment with the ui extra and Playwright.

All clones share the environment, so the project is not installed in it: `environment` puts this checkout on its path.
"""

import contextlib
import os
import shutil
from pathlib import Path

from testbed import cache, pinned
from testbed.errors import SetupError
from testbed.shell import run

_PACKAGES = ("chromium", "fonts-wqy-microhei")  # The font is for the examples' Chinese.

# Chromium calls its makers at every start unless told not to, and with the last rule it could not find them.
FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def python() -> Path:
    return pinned.python("browser")


def environment() -> dict[str, str]:
    source = os.pathsep.join(str(cache.CHECKOUT / folder) for folder in ("cli", "operator", "runtime", "crds"))
    # Of the thousands of modules, only those that are used get compiled, and only once.
    return {**os.environ, "PYTHONPATH": source, "PYTHONDONTWRITEBYTECODE": ""}


def chromium() -> str:
    """The one on PATH, or else the distribution's."""
    with cache.locked("chromium"):
        if not _on_path() and os.geteuid() == 0 and shutil.which("apt-get"):
            # One unreachable third-party source fails the update. If it was one that we need, the next step says so.
            with contextlib.suppress(SetupError):
                run("apt-get", "-qq", "update")
            unattended = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
            run("apt-get", "-qq", "install", "--no-install-recommends", *_PACKAGES, env=unattended)
    if found := _on_path():
        return found
    raise SetupError(f"the tests of textgen ui need Chromium on PATH: on Debian, apt-get install {' '.join(_PACKAGES)}")


def _on_path() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
