"""CPU builds of the real engines, for tests only.

Each engine is a virtual environment on top of one shared conda prefix with Python and PyTorch.
conda-forge is the source because PyPI's PyTorch for Linux is a CUDA build of several gigabytes, and
because a prefix that brings its own Python runs unchanged inside a container image.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path

from testbed import cache, conda, pinned
from testbed.errors import SetupError
from testbed.shell import run

VERSIONS: Mapping[str, str] = {"vllm": "0.32.0", "sglang": "1.0.1"}
# Our own worker, which needs no vendor's image and runs from the checkout.
WORKERS = ("transformers", "mindformers")

_OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCH_COMPILE_DISABLE": "1",
    # Empty is Python's "unset". Without cached bytecode an engine starts several times slower.
    "PYTHONDONTWRITEBYTECODE": "",
}
_OUR_CODE = f"{cache.CHECKOUT / 'runtime'}:{cache.CHECKOUT / 'crds'}"

# Without *_HOST_IP an engine finds its own address by opening a socket toward a public one.
ENVIRONMENT: Mapping[str, Mapping[str, str]] = {
    "vllm": {
        **_OFFLINE,
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_CPU_KVCACHE_SPACE": "1",
    },
    "sglang": {**_OFFLINE, "SGLANG_HOST_IP": "127.0.0.1", "OMP_NUM_THREADS": "1"},
    "transformers": {**_OFFLINE, "PYTHONPATH": _OUR_CODE, "OMP_NUM_THREADS": "1"},
    "mindformers": {**_OFFLINE, "PYTHONPATH": _OUR_CODE},
}

EXTRA_ARGS: Mapping[str, tuple[str, ...]] = {
    "vllm": ("--enforce-eager",),
    "sglang": (
        "--attention-backend=torch_native",
        "--max-total-tokens=16384",
        "--sleep-on-idle",
    ),
    "transformers": ("--dtype=float32",),
    "mindformers": (),
}

_TORCH = ("python 3.11.*", "pytorch ==2.13.0 cpu*", "torchvision ==0.28.0 cpu*")


def torch_prefix() -> Path:
    return cache.built("torch", _TORCH, _install_torch)


def python_for(name: str, *extras: str) -> Path:
    """The Python of an environment that holds this engine, and any further pins named, installed on first use."""
    if name not in ENVIRONMENT:
        raise SetupError(f"no test build of the engine {name!r}: choose {' or '.join(ENVIRONMENT)}")
    base = torch_prefix()
    pins = [pinned.pins(each) for each in (name, *extras)]
    overlay = Path(__file__).parent / "overlays" / name
    overlay_files = sorted(path for path in overlay.rglob("*") if path.is_file() and path.suffix != ".pyc")

    def install(folder: Path) -> None:
        run(base / "bin/python", "-m", "venv", "--system-site-packages", "--without-pip", folder)
        pinned.install(folder, "--no-deps", "--compile-bytecode", *(f"--requirement={each}" for each in pins))
        if overlay_files:
            shutil.copytree(overlay, _site_packages(folder), dirs_exist_ok=True)

    return cache.built(name, [base.name, *pins, *overlay_files], install) / "bin/python"


def _install_torch(prefix: Path) -> None:
    conda.install(prefix, _TORCH)
    # Pods cannot write bytecode into their image. The pattern skips files of newer Python syntax.
    run(
        *(prefix / "bin/python", "-m", "compileall", "-q", "-j0", "-x", r"/tests?/|/py3\d+_"),
        _site_packages(prefix),
    )


def _site_packages(prefix: Path) -> Path:
    return prefix / "lib/python3.11/site-packages"
