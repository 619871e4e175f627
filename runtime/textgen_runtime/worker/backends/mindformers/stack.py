"""Whether MindFormers, MindSpore, CANN and the driver belong together.

A mismatch otherwise shows as an undefined symbol or a missing kernel, deep in a traceback. Each release of MindFormers
carries a table of the versions that it was tested with, and that is read here before anything is imported.
"""

import importlib.metadata
import json
import os
import platform
import re
from pathlib import Path

from textgen_runtime.engines.mindformers_models import MISMATCH
from textgen_runtime.worker.backend import StartError

_SERIES = "1.9"  # The back end calls a few private methods, so it takes only the series that it is tested on.
_TOOLKIT = "/usr/local/Ascend/ascend-toolkit/latest"
_DRIVER_INFO = Path("/usr/local/Ascend/driver/version.info")


def check(*, ascend: bool) -> str | None:
    """Raises for what cannot work. Gives a mismatch that may: MindFormers lists just one CANN and one driver."""
    try:
        mindformers, mindspore = map(importlib.metadata.distribution, ("mindformers", "mindspore"))
    except importlib.metadata.PackageNotFoundError as error:
        raise ModuleNotFoundError(f"No module named {error.name!r}", name=error.name) from None
    if not mindformers.version.startswith(f"{_SERIES}."):
        raise StartError(f"{MISMATCH}textgen needs MindFormers {_SERIES}, and this is {mindformers.version}")
    tested = json.loads(mindformers.locate_file("mindformers/VERSION_MAP.json").read_text())

    def companions(part: str, version: str) -> list[str]:
        """A patch release that the table lacks counts as the table's newest."""
        table = tested[part]
        return list(table.get(version, table[next(reversed(table))])["support"])

    wanted = companions("mf", mindformers.version)
    if _series(mindspore.version) not in map(_series, wanted):
        needs = f"MindFormers {mindformers.version} needs MindSpore {' or '.join(wanted)}"
        raise StartError(f"{MISMATCH}{needs}, and this is {mindspore.version}")
    if not ascend:
        return None
    toolkits = companions("ms", mindspore.version)
    drivers = companions("cann", toolkits[0])
    home = Path(os.environ.get("ASCEND_HOME_PATH") or _TOOLKIT)
    toolkit = _version(home / f"{platform.machine()}-linux/ascend_toolkit_install.info")
    toolkit = toolkit or _version(home / "compiler/version.info")
    driver = _version(_DRIVER_INFO)
    if toolkit and driver and _series(toolkit) in map(_series, toolkits) and _series(driver) >= _series(drivers[0]):
        return None
    needs = f"MindSpore {mindspore.version} needs CANN {' or '.join(toolkits)} and Ascend driver {drivers[0]}"
    found = (
        f"{part} {version}" if version else f"no {part}" for part, version in (("CANN", toolkit), ("driver", driver))
    )
    return f"{needs}, and found {' and '.join(found)}"


def _version(info: Path) -> str | None:
    try:
        match = re.search(r"^version=(\d[\w.]*)", info.read_text(errors="replace"), re.IGNORECASE | re.MULTILINE)
    except OSError:
        return None
    return match[1] if match else None


def _series(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
