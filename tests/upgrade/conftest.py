import os
import subprocess
import sys
from pathlib import Path

import pytest

from testbed import released

PACKAGES = ("crds", "runtime", "operator", "cli")


@pytest.fixture(scope="package")
def old():
    """The environment in which `textgen` is the released code."""
    source = released.checkout()
    assert f'version = "{released.VERSION}"' in (source / "pyproject.toml").read_text()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(source / package) for package in PACKAGES)}
    where = "; ".join(f"import textgen_{package} as found; print(found.__file__)" for package in PACKAGES)
    files = subprocess.check_output([sys.executable, "-P", "-c", where], env=environment, text=True).splitlines()
    assert [Path(file).parents[1] for file in files] == [source / package for package in PACKAGES]
    return environment
