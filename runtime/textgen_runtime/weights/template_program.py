"""What `template_process` runs: templates from stdin to samples on stdout, within so many seconds of processor time."""

import contextlib
import json
import resource
import sys

from textgen_runtime.models.rendering import render_samples

_MEMORY_BYTES = 256 * 2**20

if __name__ == "__main__":
    seconds = int(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    json.dump(render_samples(*json.load(sys.stdin)), sys.stdout)
