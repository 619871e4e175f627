"""Renders a model's chat template in a process of its own, with no credentials and little time and memory."""

import functools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from textgen_runtime.models.samples import Samples
from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError

_PROGRAM = Path(__file__).with_name("template_program.py")  # As a module it would import all of this package.
_CPU_SECONDS = 5
_WALL_SECONDS = 120  # A pod with a tenth of a core needs a while for its few seconds.


@functools.lru_cache(maxsize=8)
def samples_of(chat: str, with_tools: str) -> Samples | None:
    """Returns `None` for a template that does not end."""
    loader = {name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")}
    try:
        done = subprocess.run(
            [sys.executable, "-P", _PROGRAM, str(_CPU_SECONDS)],
            input=json.dumps([chat, with_tools]).encode(),
            stdout=subprocess.PIPE,
            env={"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **loader},
            timeout=_WALL_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError as error:
        if isinstance(error, subprocess.CalledProcessError) and error.returncode == -signal.SIGXCPU:
            return None
        message = "the process that renders its chat template was starved or killed: try again"
        raise WeightsError(Reason.INTERNAL_ERROR, message) from error
    return Samples(*json.loads(done.stdout))
