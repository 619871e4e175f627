"""Test images of the CPU engines: the cached environments, moved to /opt on top of the Debian base.

Like the vendors' images they have `python3` on PATH, name no user, and carry the engine's version as their tag.
"""

from pathlib import Path

from testbed import base_image, cache, engines
from testbed.image_archive import Image
from testbed.shell import run

_SCRIPTS = {"vllm": "vllm.entrypoints.cli.main", "sglang": "sglang.cli.main"}
# Half of Triton is its compilers for GPUs. SGLang imports it, and compiles nothing on a CPU.
_LEFT_OUT = ("./include", "./conda-meta", "*/triton/backends/*/bin", "*/triton/backends/*/lib", "*.a")


def name_of(engine: str) -> str:
    return f"testbed.invalid/{engine}-cpu:v{engines.VERSIONS[engine]}"


def inputs(engine: str) -> str:
    """A hash that changes when the image would."""
    return cache.digest([Path(__file__), base_image.layer().parent.name, _environment(engine).name])


def assemble(engine: str, scratch: Path) -> Image:
    """Pack the image's layers into `scratch`, where two engines share PyTorch's."""
    layers = [
        base_image.layer(),
        _pack(engines.torch_prefix(), "opt/torch", scratch / "torch.tar"),
        _pack(_environment(engine), "opt/engine", scratch / f"{engine}.tar"),
        _pack(_relocation(engine, scratch / engine), "opt/engine", scratch / f"{engine}-paths.tar"),
    ]
    return Image(name_of(engine), layers, {"PATH": f"/opt/engine/bin:{base_image.PATH}"})


def _environment(engine: str) -> Path:
    return engines.python_for(engine).parents[1]


def _relocation(engine: str, folder: Path) -> Path:
    """The files of a virtual environment that name its place, rewritten for /opt."""
    (folder / "bin").mkdir(parents=True)
    (folder / "pyvenv.cfg").write_text("home = /opt/torch/bin\ninclude-system-site-packages = true\n")
    (folder / "bin/python").symlink_to("/opt/torch/bin/python")
    script = folder / "bin" / engine
    script.write_text(
        f"#!/opt/engine/bin/python\nfrom {_SCRIPTS[engine]} import main\nif __name__ == '__main__':\n    main()\n"
    )
    script.chmod(0o755)
    return folder


def _pack(folder: Path, place: str, layer: Path) -> Path:
    if not layer.exists():
        run(
            *("tar", "--create", "--file", layer, "--directory", folder, "--sort=name"),
            *("--owner=0", "--group=0", "--mode=a+rX", f"--transform=s,^\\.,{place},S"),
            *(f"--exclude={pattern}" for pattern in _LEFT_OUT),
            ".",
        )
    return layer
