"""Test images of the CPU engines: the cached environments, at /opt on top of the Debian base.

Like the vendors' images they have `python3` on PATH, name no user, and carry the engine's version as their tag.

Packed and unpacked in the usual way, the two cost 11 GB and minutes, for files that already lie on this disk. So the
top layer is loaded nearly empty, and the files are then hard-linked into the folder where containerd unpacked it. The
price is that these images cannot be exported to another cluster.
"""

import tarfile
import tempfile
import uuid
from pathlib import Path

from testbed import base_image, cache, engines, runtime_image
from testbed.image_archive import Image
from testbed.image_store import ImageStore
from testbed.shell import run

_COMMANDS = {"vllm": "vllm.entrypoints.cli.main", "sglang": "sglang.cli.main"}


def name_of(engine: str) -> str:
    return f"testbed.invalid/{engine}-cpu:v{engines.VERSIONS.get(engine, runtime_image.TAG)}"


def inputs(engine: str) -> str:
    """A hash that changes when the image would."""
    ours = [runtime_image.inputs()] if engine in engines.WORKERS else []
    return cache.digest([Path(__file__), base_image.layer().parent.name, _environment(engine).name, *ours])


def load(engine: str, store: ImageStore) -> None:
    landmark = f"opt/layer-{uuid.uuid4()}"
    with tempfile.TemporaryDirectory() as scratch:
        root, layer = Path(scratch, "root"), Path(scratch, "layer.tar")
        _write_virtual_environment(engine, root / "opt/engine")
        (root / landmark).touch()
        with tarfile.open(layer, "w") as archive:
            archive.add(root / "opt", "opt")
        store.load(Image(name_of(engine), [base_image.layer(), layer], {"PATH": f"/opt/engine/bin:{base_image.PATH}"}))
    opt = store.layer_holding(landmark) / "opt"
    run("cp", "--archive", "--link", engines.torch_prefix(), opt / "torch")
    run("cp", "--archive", "--link", _environment(engine) / "lib", opt / "engine/lib")
    if engine in engines.WORKERS:
        _install_worker(next(opt.glob("engine/lib/*/site-packages")))
    run("chmod", "-R", "a+rX", opt)  # Pods run as any user, whatever the umask was here.


def _install_worker(packages: Path) -> None:
    """With its bytecode, which a pod cannot write into its image."""
    for part in ("crds", "runtime"):
        run("cp", "--archive", cache.CHECKOUT / part / f"textgen_{part}", packages)
        run(engines.torch_prefix() / "bin/python", "-m", "compileall", "-q", packages / f"textgen_{part}")


def _environment(engine: str) -> Path:
    return engines.python_for(engine).parents[1]


def _write_virtual_environment(engine: str, folder: Path) -> None:
    """The few files of a virtual environment that name its place."""
    (folder / "bin").mkdir(parents=True)
    (folder / "pyvenv.cfg").write_text("home = /opt/torch/bin\ninclude-system-site-packages = true\n")
    for name in ("python", "python3"):
        (folder / "bin" / name).symlink_to("/opt/torch/bin/python")
    if engine in engines.WORKERS:
        return
    command = folder / "bin" / engine
    command.write_text(
        f"#!/opt/engine/bin/python\nfrom {_COMMANDS[engine]} import main\nif __name__ == '__main__':\n    main()\n"
    )
    command.chmod(0o755)
