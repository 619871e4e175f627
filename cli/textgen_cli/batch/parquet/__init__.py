"""Parquet, through pyarrow. That is larger than all of textgen's other dependencies together, so it is an extra."""

import os
from importlib.util import find_spec

from textgen_cli.console import UserError


def prepare() -> None:
    """Must be called before this package's modules are imported."""
    if not find_spec("pyarrow"):
        raise UserError("Parquet needs the parquet extra: in textgen's checkout, run pip install '.[parquet]'")
    # Arrow's own allocator keeps much of what is freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
