"""Renders a model's chat template in a process of its own, with no credentials and little time and memory."""

import contextlib
import functools
import json
import os
import resource
import subprocess
import sys

from textgen_runtime.models.samples import Samples

_CPU_SECONDS = 5
_WALL_SECONDS = 120  # A pod with a tenth of a core needs a while for its few seconds.
_MEMORY_BYTES = 256 * 2**20


@functools.lru_cache(maxsize=8)
def samples_of(chat: str, with_tools: str) -> Samples | None:
    """Returns `None` for a template that does not end."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", __file__],
            input=json.dumps([chat, with_tools]).encode(),
            stdout=subprocess.PIPE,
            env={"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            timeout=_WALL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return None
    if done.returncode < 0:
        return None
    done.check_returncode()
    return Samples(*json.loads(done.stdout))


def _main() -> None:
    from textgen_runtime.models.rendering import render_samples

    limits = {resource.RLIMIT_CPU: _CPU_SECONDS, resource.RLIMIT_AS: _MEMORY_BYTES, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        with contextlib.suppress(ValueError):  # macOS has no limit on memory.
            resource.setrlimit(kind, (limit, limit))
    json.dump(render_samples(*json.load(sys.stdin)), sys.stdout)


if __name__ == "__main__":
    _main()
