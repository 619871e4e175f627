"""What this machine can do. Each `cannot_` function returns why a tier of tests cannot run here, or None."""

import os
import platform
import shutil
from pathlib import Path
from typing import Literal

from testbed.shell import succeeds

_CPU_INFO = Path("/proc/cpuinfo")
_NATIVE_BFLOAT16 = {"avx512_bf16", "amx_bf16"}


def quickest_dtype() -> Literal["bfloat16", "float32"]:
    """The `engine.dtype` for tests on this CPU. Emulated bfloat16 is slower than float32."""
    flags = _CPU_INFO.read_text().split() if _CPU_INFO.exists() else []
    return "float32" if _NATIVE_BFLOAT16.isdisjoint(flags) else "bfloat16"


def cannot_package() -> str | None:
    return None if shutil.which("git") else "git is not installed"


def cannot_run_engines() -> str | None:
    found = f"{platform.system()} {platform.machine()}"
    return None if found == "Linux x86_64" else f"the engines' CPU test builds are for Linux x86_64, not {found}"


def cannot_run_cluster() -> str | None:
    if reason := cannot_run_engines():
        return reason
    if os.geteuid() != 0:
        return "the test cluster's kubelet needs root: run this with sudo"
    if not shutil.which("apt-get"):
        return "the test cluster takes containerd from Debian's or Ubuntu's packages, and apt-get is not installed"
    if not succeeds("unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"):
        return "the test cluster needs new namespaces, which `unshare` cannot make here: a container must be privileged"
    return None
