"""A service that repeats what it is sent, and `textgen batch` run against it."""

import csv
import json
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from typer.testing import CliRunner

from tests.support.background import until
from tests.support.manifests import manifest
from tests.support.script import Gate, Say
from tests.support.scripted_engine import ScriptedEngine
from tests.support.serve import TEXTGEN, Serve
from textgen_cli.console import UserError
from textgen_cli.main import app


def echo(body):
    return Say(body["messages"][-1]["content"] if "messages" in body else body["prompt"])


@contextmanager
def echoing_service(folder, **sections):
    presets = [{"name": "cold", "temperature": 0}, {"name": "any", "constraint": {"regex": "(?s).*"}}]
    defaults = {"describeConstraint": False}  # or the description would be repeated with the prompt
    document = manifest(warmup={"builtin": False}, generation={"defaults": defaults, "presets": presets}, **sections)
    with ScriptedEngine() as engine, Serve(folder, document, "--engine-url", engine.url) as serve:
        serve.engine, engine.default = engine, echo
        yield serve.ready()


def holding(service, prompt):
    """The engine holds this one row until the gate is opened."""
    gate = Gate()
    service.engine.default = lambda body: Say(gate, prompt) if echo(body).steps == (prompt,) else echo(body)
    return gate


def command(url, source, output, *flags):
    return [TEXTGEN, "batch", source, "-o", output, "--url", url, *flags]


def batch(url, source, output, *flags):
    return subprocess.run(command(url, source, output, *flags), capture_output=True, text=True, timeout=100)


def batch_here(*arguments):
    """The command in this process, which saves the second that a new one takes. Returns its status and its words."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        done = CliRunner().invoke(app, ["batch", *map(str, arguments)], catch_exceptions=False)
    except UserError as error:
        return 1, str(error)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return done.exit_code, done.stderr


def workbook(path, *rows, **other_sheets):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for title, others in other_sheets.items():
        sheet = book.create_sheet(title)
        for row in others:
            sheet.append(row)
    book.save(path)
    return path


def saved(path, rows):
    """Writes these records in the format that the name says."""
    if path.suffix == ".xlsx":
        workbook(path, list(rows[0]), *(list(row.values()) for row in rows))
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def numbered(path, count):
    if path.suffix != ".csv":
        return saved(path, [{"id": f"{number:07}", "prompt": f"row {number}"} for number in range(count)])
    path.write_text("id,prompt\n" + "".join(f"{number:07},row {number}\n" for number in range(count)))
    return path


def records(path):
    if path.suffix == ".xlsx":
        names, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(names, row, strict=True)) for row in rows]
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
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
