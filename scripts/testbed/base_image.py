"""A Debian base with Python, bootstrapped here so that no test depends on an image registry."""

from pathlib import Path

from testbed import cache, programs
from testbed.image_archive import Image
from testbed.shell import run

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SLEEPER = "testbed.invalid/sleeper:1"
"""The base as an image that sleeps: each pod's sandbox, and a shell and Python for tests."""

_RECIPE = (
    "--variant=essential",
    "--include=python3,python3-venv,ca-certificates,libnuma1",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--skip=output/dev",
    "bookworm",
)


def layer() -> Path:
    return cache.built("base", _RECIPE, _bootstrap) / "layer.tar"


def sleeper() -> Image:
    return Image(SLEEPER, [layer()], {"PATH": PATH}, ["sleep", "infinity"])


def _bootstrap(folder: Path) -> None:
    keyring = programs.system() / "usr/share/keyrings/debian-archive-keyring.gpg"
    # mmdebstrap mounts /proc and /dev in its chroot. In namespaces of its own an interrupted run leaves neither.
    run(
        *("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
        *("mmdebstrap", "--mode=root", f"--keyring={keyring}", *_RECIPE, folder / "layer.tar"),
        env={**programs.system_environment(), "TMPDIR": str(folder), "PYTHONDONTWRITEBYTECODE": ""},
    )
