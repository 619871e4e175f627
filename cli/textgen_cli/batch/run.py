"""Runs a batch: reads the input through, sends the rows that have no answer yet, and sums up."""

import hashlib
import itertools
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec
import uvloop
from msgspec import structs

from textgen_cli.batch import outputs
from textgen_cli.batch.checkpoint import Fingerprint
from textgen_cli.batch.columns import Columns
from textgen_cli.batch.dispatch import Pass
from textgen_cli.batch.journal import Journal
from textgen_cli.batch.progress import Progress
from textgen_cli.batch.rows import Source
from textgen_cli.batch.service import Running, Service
from textgen_cli.batch.settings import Settings
from textgen_cli.batch.source import STANDARD_STREAM, open_source, rereadable
from textgen_cli.batch.summary import summary
from textgen_cli.console import UserError, say
from textgen_cli.endpoint import Endpoint, NotReady, require_preset


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    template: str | None
    encoding: str | None
    sheet: str | None
    settings: Settings
    openai: bool
    limit: int | None
    concurrency: int
    retry_failed: bool


def run(source_path: Path, output_path: Path, service: Service, options: Options) -> int:
    """Returns how many rows of the output hold an error."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's `&` leaves it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        outputs.check(output_path, openai=options.openai)
        with rereadable(source_path) as path:
            piped = source_path == STANDARD_STREAM
            source = open_source(path, options.template, options.encoding, options.sheet, piped=piped)
            return _Batch(path, source, output_path, service, options).run()
    except BrokenPipeError:
        raise SystemExit(128 + signal.SIGPIPE) from None
    except OSError as error:
        raise UserError(f"{error.filename or output_path}: {error.strerror or error}") from None
    except KeyboardInterrupt:
        say("Stopped. Run the same command to go on.")
        raise


class _Batch:
    def __init__(self, path: Path, source: Source, output_path: Path, service: Service, options: Options) -> None:
        if options.openai and "custom_id" not in source.columns:
            raise UserError("--format openai tells its rows apart by custom_id, and the input has none")
        self._path, self._source, self._service, self._options = path, source, service, options
        self._wanted = min(options.limit or source.count, source.count)
        self._fingerprint = _fingerprint(path, service, options)
        same = (structs.replace(self._fingerprint, max_tokens=None, on_limit=None), service.identity, self._wanted)
        self._output = outputs.open_output(
            output_path,
            source,
            Columns([] if options.openai else source.columns, options.settings),
            self._wanted,
            key=hashlib.sha256(msgspec.json.encode(same)).hexdigest()[:32],
            openai=options.openai,
            retry_failed=options.retry_failed,
        )
        self._journal = Journal(
            self._output, self._fingerprint, self._output.format.header, retry_failed=options.retry_failed
        )

    def run(self) -> int:
        with self._journal as journal:
            state = journal.state
            written = (state.retry_rows or self._source.count) if state.retrying else state.rows
            if written > self._wanted:
                cause = f"--limit is {self._wanted:,}, and {self._output.name} already has {written:,} rows"
                raise UserError(f"{cause}: leave it out, or write elsewhere")
            if state.rows < self._wanted or state.retrying or (self._options.retry_failed and state.failed):
                with self._service.running as running:
                    self._send(running, written)
            self._require_same_input()
            self._output.deliver(journal)
        say(summary(self._output.name, journal.state, self._source.count))
        return journal.state.failed

    def _send(self, running: Running, written: int) -> None:
        """Sends the failed among the rows that are written, if that is asked for, and then the rows that are not."""
        journal = self._journal
        _await_ready(running.endpoint, self._options.settings.preset)
        if self._options.retry_failed and journal.state.failed and not journal.state.retrying:
            journal.begin_retry()
        elif journal.state.rows:
            say(f"Resuming after row {journal.state.rows:,}.")
        if journal.state.retrying:
            self._send_up_to(written, running)
            journal.end_retry()
        if journal.state.rows < self._wanted:
            self._send_up_to(self._wanted, running)

    def _send_up_to(self, last: int, running: Running) -> None:
        self._require_same_input()
        journal, done = self._journal, self._journal.state.rows
        kept = self._output.format.reread(journal.path) if journal.state.retrying else itertools.repeat(None)
        rows = itertools.islice(zip(self._source, kept, strict=False), done, last)
        with Progress(done, last) as progress:
            dispatch = Pass(journal, self._output, progress, running.endpoint, running.lives)
            uvloop.run(dispatch.run(rows, self._options.settings, self._options.concurrency))
        if journal.state.rows != last:
            raise UserError("the input or the output was changed while the batch ran")

    def _require_same_input(self) -> None:
        """The input is read several times, and if someone sorted it in between, rows would get each other's answers."""
        if outputs.digest(self._path) != self._fingerprint.input:
            raise UserError(f"{self._path} was changed while the batch ran: put it back, and run the same command")


def _fingerprint(path: Path, service: Service, options: Options) -> Fingerprint:
    settings = options.settings
    constraint = settings.constraint and f"{settings.constraint.kind} {settings.constraint.text}"
    return Fingerprint(
        outputs.digest(path),
        options.template,
        settings.preset,
        options.encoding,
        sheet=options.sheet,
        model=service.model,
        constraint=hashlib.sha256(constraint.encode()).hexdigest() if constraint else None,
        system=settings.system,
        temperature=settings.temperature,
        scores=settings.scores,
        format="openai" if options.openai else None,
        max_tokens=settings.max_tokens,
        on_limit=settings.on_limit,
    )


def _await_ready(endpoint: Endpoint, preset: str | None) -> None:
    for attempt in itertools.count():
        try:
            require_preset(preset, endpoint.presets())
            return
        except NotReady as error:
            if attempt % 30 == 0:
                say(f"Waiting: {error}")
            time.sleep(1)
