"""What this machine lacks for each tier of tests, as a reason to show, or None."""

import os
import platform
import shutil

from testbed.shell import succeeds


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
