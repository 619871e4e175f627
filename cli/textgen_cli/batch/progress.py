"""How far a batch is: a bar on a terminal, and a line now and then in a log."""

import time
from datetime import timedelta
from typing import Self

from rich import progress as bars
from rich.console import Console

_LINE_SECONDS = 30


class Progress:
    def __init__(self, done: int, total: int) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = bars.Progress(
            bars.BarColumn(),
            bars.TextColumn("{task.description}", markup=False),
            console=self._console,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("", total=total, completed=done)
        self._total = total
        self._line_due = time.monotonic() + _LINE_SECONDS
        self._notice_due = 0.0

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_interactive:
            self._bar.stop()

    def show(self, done: int, failed: int) -> None:
        self._bar.update(self._task, completed=done)
        text = f"{done:,} of {self._total:,} rows" + (f", {failed:,} failed" if failed else "")
        if rate := self._bar.tasks[0].speed:
            text += f", {rate:,.1f} a second, {timedelta(seconds=round((self._total - done) / rate))} left"
        self._bar.update(self._task, description=text)
        if not self._console.is_interactive and time.monotonic() > self._line_due:
            self._line_due = time.monotonic() + _LINE_SECONDS
            self._console.print(text)

    def waiting(self, cause: str) -> None:
        if time.monotonic() > self._notice_due:
            self._notice_due = time.monotonic() + _LINE_SECONDS
            self._console.print(f"Backing off: {cause!r}", style="yellow")
