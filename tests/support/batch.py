"""A service that repeats what it is sent, and `textgen batch` run against it."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.background import until
from tests.support.manifests import manifest
from tests.support.script import Say
from tests.support.scripted_engine import ScriptedEngine
from tests.support.serve import TEXTGEN, Serve


def echo(body):
    return Say(body["messages"][-1]["content"] if "messages" in body else body["prompt"])


@contextmanager
def echoing_service(folder, **sections):
    document = manifest(
        warmup={"builtin": False}, generation={"presets": [{"name": "cold", "temperature": 0}]}, **sections
    )
    with ScriptedEngine() as engine, Serve(folder, document, "--engine-url", engine.url) as serve:
        serve.engine, engine.default = engine, echo
        yield serve.ready()


def command(url, source, output, *flags):
    return [TEXTGEN, "batch", source, "-o", output, "--url", url, *flags]


def batch(url, source, output, *flags):
    return subprocess.run(command(url, source, output, *flags), capture_output=True, text=True, timeout=100)


def numbered(path, count):
    path.write_text("id,prompt\n" + "".join(f"{number:07},row {number}\n" for number in range(count)))
    return path


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def assert_each_row_once(path, count):
    assert [(row["id"], row["text"], row["error"]) for row in records(path)] == [
        (f"{number:07}", f"row {number}", None) for number in range(count)
    ]


def checkpointed(output):
    try:
        return json.loads(output.with_name(f"{output.name}.checkpoint").read_text())["rows"]
    except FileNotFoundError:
        return 0


def run_measured(argv, output, kill_after=None):
    """Runs to the end, or kills it once that many rows are done. Returns its peak memory in KiB."""
    process = subprocess.Popen(argv)
    peak = 0

    def reached():
        nonlocal peak
        # Not from wait4, which also counts the memory of the process that was forked.
        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = next((int(line.split()[1]) for line in status if line.startswith("VmHWM")), peak)
        return process.poll() is not None or (kill_after and checkpointed(output) >= kill_after)

    until(reached, seconds=800)
    process.kill()
    assert process.wait() == (-9 if kill_after else 0)
    return peak
