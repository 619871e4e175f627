"""One pass of the soak, from inside the test cluster."""

import contextlib
import json
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import httpx

from testbed import cache, cluster
from testbed.errors import SetupError
from testbed.kube import eventually
from testbed.soak import faults, logs, verdict
from testbed.soak.load import Load
from testbed.soak.questions import QUESTIONS
from testbed.soak.stage import NAME, Stage, staged
from testbed.soak.verdict import Window

_TROUBLES = (SetupError, httpx.HTTPError, subprocess.TimeoutExpired)


def soak(seed: int, engine: str, names: Sequence[str]) -> bool:
    """Runs the faults of these names, and returns whether the service passed."""
    folder = cache.CHECKOUT / "build/soak" / str(seed)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    order = faults.in_order(seed, names)
    print(f"Seed {seed}, on {engine}: {', '.join(fault.name for fault in order)}", flush=True)
    problems: list[str] = []
    try:
        with logs.kept(cluster.node().logs, folder), staged(engine) as stage:
            problems += verdict.problems(_under_load(stage, seed, order, folder))
            stage.remove()
    except _TROUBLES as error:
        problems.append(f"setting up or removing the service: {error}")
    if not problems:
        print(f"Passed with seed {seed}. The service ended Ready with no orphan, and deleting it left nothing.")
        return True
    print(f"FAILED with seed {seed}:", *problems, sep="\n- ")
    chosen = f" FAULTS='{' '.join(names)}'" if names != faults.possible_on(engine) else ""
    print(f"Logs and requests: {folder}\nAgain: make soak SEED={seed} ENGINE={engine}{chosen}")
    return False


def _under_load(stage: Stage, seed: int, order: Sequence[faults.Fault], folder: Path) -> list[Window]:
    windows: list[Window] = []
    with stage.space.api_url(NAME) as url, (load := Load(url, seed)).running():
        stage.load = load
        print(verdict.HEADING, flush=True)
        for fault in (faults.Fault("no-fault", _ask_everything), *order):
            windows.append(_window(stage, fault, last=fault is order[-1]))
            _report(stage, windows[-1], folder)
    print(verdict.row("all", windows))
    return windows


def _ask_everything(stage: Stage) -> str:
    eventually(lambda: len({each.question for each in stage.load.requests}), len(QUESTIONS).__eq__, within=120)
    return "every question was asked"


def _window(stage: Stage, fault: faults.Fault, *, last: bool) -> Window:
    began, proof, trouble = time.monotonic(), "", None
    before: verdict.Lives = {}
    after = before
    try:
        before = after = stage.space.lives(NAME)
        proof = fault.inject(stage)
        stage.settle()
        stage.until_answered()  # No request that the fault touched is then left to count in the next window.
    except _TROUBLES as error:
        trouble = str(error)
    with contextlib.suppress(*_TROUBLES) if trouble else contextlib.nullcontext():
        after = stage.space.lives(NAME)
    if last:
        stage.load.stop()
    return Window(fault, time.monotonic() - began, stage.load.take(), proof, trouble, before, after)


def _report(stage: Stage, window: Window, folder: Path) -> None:
    name, to_clock = window.fault.name, time.time() - time.monotonic()
    print(verdict.row(name, [window], window.proof), *verdict.problems_in(window), sep="\n  ! ", flush=True)
    with (folder / "requests.jsonl").open("a") as file:
        for each in window.requests:
            times = {"began": each.began + to_clock, "ended": each.ended + to_clock}
            print(json.dumps({"window": name, **asdict(each), **times}, ensure_ascii=False), file=file)
    if window.trouble:
        objects = stage.space.try_kubectl("get", "tgs,all,pvc,events", "--output=yaml").stdout
        (folder / f"{name}.yaml").write_text(objects)
