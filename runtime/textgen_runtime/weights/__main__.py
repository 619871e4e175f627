"""The steps as a pod runs them. Private: `protocol.weights` writes these command lines and reads the reports."""

import argparse
import logging
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from textgen_runtime.protocol.adapters import CREDENTIALS_VARIABLE, TEMPLATE_VARIABLE, PinnedAdapter
from textgen_runtime.protocol.weights import (
    COMPILE_CACHE_VARIABLE,
    EXIT_PASSING,
    EXIT_PERMANENT,
    Failure,
    Inspection,
    ModelRequest,
    Progress,
    Reason,
    Report,
)
from textgen_runtime.short_lived import collect_rarely
from textgen_runtime.weights.errors import WeightsError, redact
from textgen_runtime.weights.steps import fetch, inspect, stored
from textgen_runtime.weights.store import Store

log = logging.getLogger("textgen_runtime.weights")


def main() -> int:
    collect_rarely()
    arguments = _parser().parse_args()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    # Process 1 ignores a signal that it has no handler for, and the pod's deletion would wait out its grace period.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if arguments.step == "adapters":
        _follow_adapters(arguments)
    report = _report(arguments)
    try:
        arguments.report.write_bytes(report.encode())
    except OSError as error:
        log.warning("Cannot write the report to %s: %s", arguments.report, error.strerror)
    if report.failure:
        log.error("%s: %s", report.failure.reason, report.failure.message)
        return EXIT_PERMANENT if report.failure.permanent else EXIT_PASSING
    log.info("%s", report.encode().decode())
    return 0


def _follow_adapters(arguments: argparse.Namespace) -> NoReturn:
    from textgen_runtime.weights.adapter_fetcher import Fetcher, listed_in
    from textgen_runtime.weights.credentials import MountedCredentials

    folder = os.getenv(CREDENTIALS_VARIABLE)
    credentials = MountedCredentials(Path(folder)) if folder else None

    def wanted() -> list[PinnedAdapter]:
        pins = listed_in(arguments.live, os.environ[TEMPLATE_VARIABLE])
        if credentials:
            credentials.refresh()
        return pins

    Fetcher(arguments.board, arguments.model).follow(wanted)


def _report(arguments: argparse.Namespace) -> Report:
    subject = "the request"
    try:
        if arguments.step == "sweep":
            from textgen_runtime.weights.sweeping import sweep

            subject = str(arguments.store)
            sweep(arguments.store, arguments.days, arguments.in_use)
            return Report()
        request = ModelRequest.model_validate_json(arguments.request)
        subject = request.uri
        if arguments.step == "inspect":
            return Report(inspection=inspect(request))
        inspection = _fetch(request, arguments)
        if folder := os.environ.get(COMPILE_CACHE_VARIABLE):
            Store(arguments.store).make_compile_cache(Path(folder))
        return Report(inspection=inspection)
    except WeightsError as error:
        return Report(failure=error.failure)
    except Exception as error:
        log.error("%s", redact(traceback.format_exc()))
        message = f"{subject}: unexpected {type(error).__name__}: see this container's log, and report it as a bug"
        return Report(failure=Failure.of(Reason.INTERNAL_ERROR, redact(message)))


def _fetch(request: ModelRequest, arguments: argparse.Namespace) -> Inspection:
    if found := stored(request, arguments.store, arguments.revision):  # There is no progress to serve.
        return found.inspection
    from textgen_runtime.weights.progress_server import serve_progress

    publish = serve_progress(arguments.progress_host, arguments.progress_port) if arguments.progress_port else None
    logged = None

    def listener(progress: Progress) -> None:
        nonlocal logged
        if publish:
            publish(progress)
        if (mark := (progress.stage, progress.percent // 10)) != logged:
            logged = mark
            log.info("%s: %d%% of %d bytes", progress.stage, progress.percent, progress.total_bytes)

    return fetch(request, arguments.store, revision=arguments.revision, listener=listener).inspection


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--report", type=Path, default=Path("/dev/termination-log"))
    of_a_model = argparse.ArgumentParser(add_help=False, parents=[common])
    of_a_model.add_argument("--request", required=True, help="a ModelRequest, as JSON")
    parser = argparse.ArgumentParser(prog="python -m textgen_runtime.weights")
    steps = parser.add_subparsers(dest="step", required=True)
    steps.add_parser("inspect", parents=[of_a_model])
    fetching = steps.add_parser("fetch", parents=[of_a_model])
    fetching.add_argument("--revision", required=True, help="as inspection resolved it")
    fetching.add_argument("--store", type=Path, required=True)
    fetching.add_argument("--progress-port", type=int)
    fetching.add_argument("--progress-host", default="")
    sweeping = steps.add_parser("sweep", parents=[common])
    sweeping.add_argument("--store", type=Path, required=True)
    sweeping.add_argument("--days", type=int, required=True)
    sweeping.add_argument("--in-use", action="append", default=[], help="a folder that stays")
    following = steps.add_parser("adapters")
    for folder in ("--live", "--board", "--model"):
        following.add_argument(folder, type=Path, required=True)
    return parser


if __name__ == "__main__":
    sys.exit(main())
