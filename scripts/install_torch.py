"""Installs PyTorch for the Python that runs this, unless it has one. `make run` and the worker's image use it.

Left to pip, Linux gets a CUDA build of several gigabytes whatever the hardware. A build that fits comes from where pip
is set up to look, or else from PyTorch's own index, which uv knows. Pip's usual build is the last resort.
"""

import importlib.util
import os
import shutil
import subprocess
import sys

TORCH = "torch==2.13.0"


def _python(*arguments: str, optional: bool = True) -> bool:
    stderr = subprocess.DEVNULL if optional else None
    return subprocess.run([sys.executable, "-m", *arguments], stderr=stderr).returncode == 0


def main() -> None:
    if importlib.util.find_spec("torch"):
        return
    has_gpu = shutil.which("nvidia-smi") or os.access("/dev/kfd", os.F_OK)  # AMD's driver makes that file
    print(f"Installing PyTorch for this machine's {'GPU' if has_gpu else 'CPU'}.", flush=True)
    if not has_gpu and _python("pip", "install", "--quiet", f"{TORCH}+cpu"):
        return
    with_uv = ("uv", "pip", "install", "--python", sys.executable, f"--torch-backend={'auto' if has_gpu else 'cpu'}")
    if _python("pip", "install", "--quiet", "uv") and _python(*with_uv, TORCH):
        return
    print("PyTorch's own index cannot be reached: installing pip's usual build, which is large.", flush=True)
    if not _python("pip", "install", TORCH, optional=False):
        sys.exit(f"{TORCH} cannot be installed: install any torch>=2.6 for {sys.executable}, and run this again")


if __name__ == "__main__":
    main()
