"""Packages from conda-forge, through py-rattler, so that no conda client has to be installed.

The installer runs as a child process: its native threads are unwelcome in a process that forks
later, and its event loop in one that already runs another, as a test does.
"""

import asyncio
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from testbed import cache
from testbed.shell import run


def install(prefix: Path, specs: Sequence[str]) -> None:
    run(sys.executable, "-m", __name__, prefix, *specs, cwd=Path(__file__).parents[1])


async def _install(prefix: Path, specs: Sequence[str]) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    packages = cache.root() / "downloads" / "conda"
    await rattler.install(records, prefix, cache_dir=packages, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(Path(sys.argv[1]), sys.argv[2:]))
    # A thread of rattler's that is still returning from its last call would abort a Python that shuts down.
    os._exit(0)
