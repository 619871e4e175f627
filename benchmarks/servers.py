"""The programs that are measured, each on loopback for the length of a block, with its output in a file."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from benchmarks.figures import BenchmarkError
from testbed import cache, engines, machine, model, pinned
from textgen_cli.local import free_port

MODEL = "smol"
TEXTGEN = Path(sys.executable).with_name("textgen")
CONTEXT = 2048
TITLES = {"vllm": "vLLM", "sglang": "SGLang", "transformers": "Transformers", "mindformers": "MindFormers"}

_START_SECONDS = 600
_STOP_SECONDS = 20
# What it takes to start each engine on a CPU. All else is the engine's default.
_BARE = {
    "vllm": ("-m", "vllm.entrypoints.cli.main", "serve", f"--max-model-len={CONTEXT}", "--model"),
    "sglang": ("-m", "sglang.launch_server", "--device=cpu", f"--context-length={CONTEXT}", "--model-path"),
}


@dataclass(frozen=True, slots=True)
class Server:
    port: int
    process: psutil.Process
    host: str = "127.0.0.1"

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    def cpu_seconds(self) -> float:
        """Returns the CPU time of the process and its helpers, including those that have ended."""
        every = (each.cpu_times() for each in self._family())
        return sum(times.user + times.system + times.children_user + times.children_system for times in every)

    def megabytes(self) -> float:
        """Returns the process's resident size plus its helpers' proportional sizes, which split shared pages."""
        own: int = self.process.memory_info().rss
        return own / 1e6 + self.helpers_megabytes()

    def helpers_megabytes(self) -> float:
        total = 0
        for each in self.process.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += each.memory_full_info().pss
        return total / 1e6

    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


def peak_megabytes(pid: int) -> float:
    """A process's highest resident size so far; 0 once it has ended."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


@contextlib.contextmanager
def running(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    health: str = "/health",
    stdout: int | None = None,
) -> Iterator[Server]:
    """Gives the command `--port`, and yields as soon as `health` answers there."""
    port = port or free_port()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [*command, f"--port={port}"],
            env={**os.environ, **(env or {})},
            cwd=cache.CHECKOUT,
            stdout=stdout or log,
            stderr=log,
            start_new_session=True,
        )
        try:
            server = Server(port, psutil.Process(process.pid), host)
            if not _comes_up(process, server.url + health):
                log.seek(0)
                name = " ".join(map(str, command[:3]))
                raise BenchmarkError(f"{name} did not start:\n{log.read()[-3000:].decode(errors='replace')}")
            yield server
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # an engine's workers too
            process.wait()


def _comes_up(process: "subprocess.Popen[bytes]", url: str) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(trust_env=False, timeout=_START_SECONDS) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if client.get(url).is_success:
                    return True
            time.sleep(0.1)
    return False


def scripted_engine(token_seconds: float, port: int = 0) -> contextlib.AbstractContextManager[Server]:
    command = [sys.executable, "-m", "tests.support.scripted_engine", f"--token-seconds={token_seconds}"]
    return running(command, port=port)


def bare(
    engine: str, *flags: str, repo: str = model.REPO, dtype: str | None = None, env: Mapping[str, str] | None = None
) -> contextlib.AbstractContextManager[Server]:
    """An engine with no textgen. Unless `dtype` is given, it computes in the one that this CPU is quick in."""
    command = [
        str(engines.python_for(engine)),
        *_BARE[engine],
        str(model.folder(repo)),
        f"--dtype={dtype or machine.quickest_dtype()}",
        *engines.EXTRA_ARGS[engine],
        *flags,
    ]
    environment = {**engines.ENVIRONMENT[engine], **(env or {})}
    return running([*command, "--host=127.0.0.1", f"--served-model-name={MODEL}"], environment)


def front(
    engine: Server, name: str = "vllm", *, repo: str = model.REPO, admin_port: int = 0, **spec: object
) -> contextlib.AbstractContextManager[Server]:
    """textgen in front of an engine that already runs."""
    flags = (f"--engine-url={engine.url}", f"--admin-port={admin_port}")
    return _serve({"engine": {"name": name}, **spec}, *flags, repo=repo)


def served(engine: str) -> contextlib.AbstractContextManager[Server]:
    """textgen with an engine that it starts itself."""
    settings = {
        "name": engine,
        "maxModelLen": CONTEXT,
        **({} if engine in engines.WORKERS else {"dtype": machine.quickest_dtype()}),
        "env": [{"name": name, "value": value} for name, value in engines.ENVIRONMENT[engine].items()],
        "extraArgs": engines.EXTRA_ARGS[engine],
    }
    store = cache.root() / "benchmark-store"  # for MindFormers, whose weights are converted
    return _serve({"engine": settings}, f"--engine-python={engines.python_for(engine)}", f"--cache-dir={store}")


def vllm_router(policy: str, workers: Sequence[Server]) -> contextlib.AbstractContextManager[Server]:
    command = [
        str(pinned.python("router").with_name("vllm-router")),
        *("--host=127.0.0.1", "--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"),
        *(f"--policy={policy}", "--worker-urls", *(each.url for each in workers)),
    ]
    return running(command)


def manifest(spec: Mapping[str, object]) -> str:
    resource = {"apiVersion": "textgen.dev/v1alpha1", "kind": "TextGenService", "metadata": {"name": MODEL}}
    return json.dumps({**resource, "spec": {"accelerator": {"type": "cpu"}, **spec}})


@contextlib.contextmanager
def _serve(spec: Mapping[str, object], *flags: str, repo: str = model.REPO) -> Iterator[Server]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        print(manifest({"model": {"uri": model.folder(repo).as_uri()}, **spec}), file=file, flush=True)
        with running([TEXTGEN, "serve", file.name, "--admin-port=0", *flags]) as server:
            yield server
