"""Fetches a model for `textgen fetch` and `textgen serve`. It draws on stderr, so that stdout stays for scripts."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress as bars
from rich.console import Console

from textgen_runtime.protocol.weights import Inspection, ModelRequest, Progress, Stage
from textgen_runtime.weights import Fetched, fetch


def download(
    request: ModelRequest, cache_dir: Path | None = None, accept: Callable[[Inspection], object] = lambda _: None
) -> Fetched:
    """The model's inspection and folder. Raises `WeightsError`, whose text is for the user."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    display = _Display(console)
    try:
        with _notices_on(console):
            return fetch(request, store_root(cache_dir), listener=display.show, accept=accept)
    finally:
        display.close()


def store_root(cache_dir: Path | None) -> Path:
    """The folder of --cache-dir, or else the user's own."""
    return (cache_dir or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "textgen" / "models").expanduser()


class _Display:
    """A bar for each stage on a terminal, a line for each tenth in a log, and nothing for a stored model."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}"),
            bars.BarColumn(),
            bars.DownloadColumn(binary_units=True),
            bars.TransferSpeedColumn(),
            bars.TimeRemainingColumn(elapsed_when_finished=True),
            console=console,
            redirect_stdout=False,
        )
        self._tasks: dict[Stage, bars.TaskID] = {}
        self._printed: tuple[Stage, int] | None = None

    def show(self, progress: Progress) -> None:
        if not self._console.is_interactive:
            if (mark := (progress.stage, progress.percent // 10)) != self._printed:
                self._printed = mark
                self._console.print(f"{progress.stage} {progress.total_bytes / 2**20:,.1f} MiB: {progress.percent}%")
            return
        if progress.stage not in self._tasks:
            self._tasks[progress.stage] = self._bars.add_task(progress.stage, total=progress.total_bytes)
            self._bars.start()
        self._bars.update(self._tasks[progress.stage], completed=progress.done_bytes)

    def close(self) -> None:
        if self._tasks:
            self._bars.stop()


@contextmanager
def _notices_on(console: Console) -> Iterator[None]:
    """Prints retries and repairs above the bars, where a plain log handler would write across them."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            console.print(record.getMessage(), style="yellow")

    log, handler = logging.getLogger("textgen_runtime.weights"), Handler()
    log.addHandler(handler)
    propagate, log.propagate = log.propagate, False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = propagate
