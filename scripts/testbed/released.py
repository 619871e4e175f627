"""The last release, from this repository's history, for tests of what an upgrade must keep working."""

from pathlib import Path

from testbed import cache
from testbed.errors import SetupError
from testbed.shell import run, succeeds

VERSION = "0.1.0"
_COMMIT = "050bd304fd4617cf7f99834b849ee820284660c2"


def checkout() -> Path:
    """The folder that holds the release's files."""
    return cache.built(f"released-{VERSION}", [_COMMIT], _unpack)


def _unpack(folder: Path) -> None:
    if not succeeds("git", "-C", cache.CHECKOUT, "cat-file", "-e", _COMMIT):
        raise SetupError(
            f"the git history of {cache.CHECKOUT} lacks release {VERSION}, commit {_COMMIT[:7]}: "
            "work in a full clone, or run `git fetch --unshallow`"
        )
    archive = folder / "release.tar"
    run("git", "-C", cache.CHECKOUT, "archive", "--output", archive, _COMMIT)
    run("tar", "--extract", "--no-same-owner", "--no-same-permissions", "--file", archive, "--directory", folder)
    archive.unlink()
