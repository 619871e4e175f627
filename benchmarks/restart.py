"""From the start of an engine to the first answer, with the compile cache that an earlier pod kept and with none.

vLLM runs with the command that a pod gets, and compiles the model, which the tests' flags otherwise forbid. It runs as
a process here, since the test cluster's image has no C++ compiler. Each start has an empty home and temporary folder,
as a new pod has, and its time holds the front's start and the whole warmup. A first start, which is not timed, fills
the cache.
"""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx

from benchmarks import servers
from benchmarks.figures import BenchmarkError, Figure, alternate, medians, ratios, say
from testbed import engines, machine, model
from testbed.kube import eventually
from textgen_cli.local import free_port
from textgen_crds.service import TextGenService
from textgen_runtime.config.defaults import NO_DEFAULTS
from textgen_runtime.config.resolve import resolve
from textgen_runtime.engines.compile_cache import keeping_cache

_QUESTION = {
    "model": servers.MODEL,
    "messages": [{"role": "user", "content": "Say hello."}],
    "max_tokens": 16,
    "temperature": 0,
}
_SAVE_SECONDS = 120


def measure(rounds: int = 2) -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        (kept := Path(scratch, "kept")).mkdir()
        answers: set[str] = set()
        start = partial(_seconds_to_answer, Path(scratch, "pod"), free_port(), answers)
        say("filling the cache")
        start(kept)
        ours, theirs = alternate({"kept": partial(start, kept), "none": partial(start, None)}, rounds).values()
        if len(answers) > 1:
            raise BenchmarkError(f"the starts gave different answers: {sorted(answers)}")
        (archive,) = kept.iterdir()
        return [
            Figure(
                what="An engine's start to first answer, with the compile cache kept",
                against="the same with none",
                values=ratios(ours, theirs),
                behind=f"{medians(ours, theirs, 's')}; {archive.stat().st_size / 1e6:.1f} MB kept",
                at_most=0.7,
            )
        ]


def _seconds_to_answer(home: Path, port: int, answers: set[str], kept: Path | None) -> float:
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    weights, admin_port = model.folder(), free_port()
    spec = {
        "model": {"uri": weights.as_uri()},
        "engine": {"maxModelLen": servers.CONTEXT, "dtype": machine.quickest_dtype()},
    }
    launch = resolve(TextGenService.model_validate_json(servers.manifest(spec)), None, NO_DEFAULTS).engine
    command = launch.command(
        python=str(engines.python_for("vllm")), weights=str(weights), port=port, keeps_cache=bool(kept)
    )
    if kept:
        local = str(home / "compiled")
        command = keeping_cache("vllm", command, image="", local=local, kept=str(kept), admin_port=admin_port)
    env = {**command.env, **engines.ENVIRONMENT["vllm"], "HOME": str(home), "TMPDIR": str(home)}
    del env["TORCH_COMPILE_DISABLE"]

    started = time.monotonic()
    with servers.running(command.argv, env, port=port) as engine, servers.front(engine, admin_port=admin_port) as front:
        reply = httpx.post(f"{front.url}/v1/chat/completions", json=_QUESTION, timeout=300, trust_env=False)
        seconds = time.monotonic() - started
        if kept:
            eventually(lambda: list(kept.glob("*.tar.gz")), within=_SAVE_SECONDS)
    if not (reply.is_success and (answer := reply.json()["choices"][0]["message"]["content"])):
        raise BenchmarkError(f"the first reply is no answer: {reply.text}")
    if not any(home.rglob("*.so")):
        raise BenchmarkError("vLLM has compiled nothing: is a C++ compiler installed, and TORCH_COMPILE_DISABLE unset?")
    answers.add(answer)
    say(f"answered after {seconds:.1f} s")
    return seconds
