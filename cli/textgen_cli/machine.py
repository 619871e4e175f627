"""What this machine has to serve a model with, for a command that is told no engine or accelerator."""

import shutil
import subprocess
from pathlib import Path

from textgen_cli.console import UserError
from textgen_runtime.engines.accelerators import BUILDS

_DEVICE_FILES = {"nvidia": "/dev/nvidiactl", "amd": "/dev/kfd", "ascend": "/dev/davinci_manager"}
# Transformers comes last, because the others install it too.
_ENGINES = ("vllm", "sglang", "mindformers", "transformers")
_WHICH_INSTALLED = (
    "import importlib.util, sys; print(*(name for name in sys.argv[1:] if importlib.util.find_spec(name)))"
)


def accelerator() -> str:
    """The kind of device whose driver is loaded, or cpu."""
    return next((kind for kind, file in _DEVICE_FILES.items() if Path(file).exists()), "cpu")


def engine(python: Path, accelerator: str) -> str | None:
    """The first engine in that Python's environment that runs on this kind of device, if it has any."""
    require_program(python)
    runnable = {name for name, kind, _ in BUILDS if kind == accelerator}
    question = [str(python), "-c", _WHICH_INSTALLED, *_ENGINES]
    installed = subprocess.run(question, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout.split()
    return next((name for name in _ENGINES if name in installed and name in runnable), None)


def require_program(python: Path) -> None:
    if shutil.which(python) is None:
        raise UserError(f"--engine-python: {python} is not a program; give a path such as VENV/bin/python")
