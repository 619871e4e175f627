"""Our own image, built from images/runtime.Dockerfile."""

import os
import sys
import tomllib
from functools import partial
from pathlib import Path

from testbed import base_image, cache, programs
from testbed.cache import CHECKOUT
from testbed.shell import run

REPOSITORY = "textgen"
TAG: str = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
NAME = f"{REPOSITORY}:{TAG}"

_DOCKERFILE = "images/runtime.Dockerfile"


def inputs(checkout: Path = CHECKOUT) -> str:
    """A hash of all that .dockerignore lets into the build."""
    ignore = checkout / ".dockerignore"
    admitted = [checkout / line[1:] for line in ignore.read_text().splitlines() if line.startswith("!")]
    paths = sorted(path for top in admitted for path in (top, *top.rglob("*")))
    files = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    names = [str(path.relative_to(checkout)) for path in files]
    return cache.digest([checkout / _DOCKERFILE, ignore, base_image.layer().parent.name, *names, *files])


def build_with_docker(base: str | None) -> None:
    base_argument = [f"--build-arg=BASE={base}"] if base else []
    run("docker", "build", "--file", CHECKOUT / _DOCKERFILE, "--tag", NAME, *base_argument, CHECKOUT)


def build_with_buildah(destination: str, base: str | None = None, checkout: Path = CHECKOUT) -> None:
    """Build into `destination`, such as `oci:FOLDER:TAG`. With no base named, use the one that is bootstrapped here."""
    options = [f"--build-arg=BASE={base}"] if base else _offline_options(checkout / "requirements")
    prefix, home = programs.buildah(), cache.root() / "builds"
    home.mkdir(exist_ok=True)
    policy, settings = home / "policy.json", home / "containers.conf"
    with cache.locked("buildah"):
        policy.write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        settings.write_text(f'[engine]\nhelper_binaries_dir = ["{prefix}/lib/podman"]\n')
        run(
            # buildah's storage mounts itself. In a mount namespace of its own nothing of that outlives it.
            *("unshare", "--mount", prefix / "bin/buildah"),
            *("--root", home / "storage", "--runroot", home / "run", "--storage-driver=overlay"),
            *("build", "--layers", "--isolation=chroot", "--format=docker", "--signature-policy", policy),
            # Its default limits are higher than a process without CAP_SYS_RESOURCE may set.
            *("--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"),
            *("--file", checkout / _DOCKERFILE, "--tag", destination),
            *options,
            checkout,
            env={**os.environ, "CONTAINERS_CONF": str(settings), "TMPDIR": str(home)},
        )


def _offline_options(pins: Path) -> list[str]:
    """Packages are downloaded outside the build, where pip's mirror, proxy and certificates are configured."""
    wheels = cache.built("wheels", [pins / "image.txt", pins / "dev.txt"], partial(_download_wheels, pins))
    base = (
        cache.built("base-archive", [base_image.layer().parent.name, repr(base_image.sleeper())], _write_base)
        / "base.tar"
    )
    return [
        f"--build-arg=BASE=docker-archive:{base}",
        f"--volume={wheels}:/mnt:ro",
        f"--volume={wheels}/pip.conf:/etc/pip.conf:ro",
    ]


def _download_wheels(pins: Path, folder: Path) -> None:
    download = (
        sys.executable,
        "-m",
        "pip",
        "download",
        "--dest",
        folder,
        "--python-version=3.11",
        "--only-binary=:all:",
    )
    run(*download, "--no-deps", "--requirement", pins / "image.txt")
    run(*download, "--constraint", pins / "dev.txt", "hatchling")
    (folder / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /mnt\n")


def _write_base(folder: Path) -> None:
    base_image.sleeper().write(folder / "base.tar")
