"""The engine's process. Its flags are private: `engines/worker.py` writes them, and engine.extraArgs may add some."""

import argparse
import importlib
import logging
import signal
import sys
import threading
from dataclasses import fields
from pathlib import Path

from textgen_runtime.engines import worker
from textgen_runtime.engines.launch import LOOPBACK
from textgen_runtime.worker.api.adapters import AdapterRoutes
from textgen_runtime.worker.api.app import App
from textgen_runtime.worker.api.listener import listening
from textgen_runtime.worker.api.text_side import TextSide
from textgen_runtime.worker.backend import Adaptable, Backend, Options, StartError
from textgen_runtime.worker.decoding.scheduler import ModelFailed, Scheduler

_STACK_BYTES = 64 * 2**20  # of the threads that compile grammars; only what is used gets memory

_log = logging.getLogger("textgen_runtime.worker")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(prog="textgen worker")
    flags.add_argument("--backend", required=True, choices=["transformers", "mindformers"])
    flags.add_argument("--model", required=True, type=Path)
    flags.add_argument("--served-model-name", default="model")
    flags.add_argument("--host", default=LOOPBACK)
    flags.add_argument("--port", type=int, default=0)
    flags.add_argument("--chat-template", type=Path)
    flags.add_argument("--tool-call-parser", choices=worker.TOOL_PARSERS)
    flags.add_argument("--reasoning-parser", choices=worker.REASONING_PARSERS)
    flags.add_argument("--device", default="cpu", choices=["cpu", "cuda", "ascend"])
    flags.add_argument("--dtype", default="auto", choices=["auto", "float16", "bfloat16", "float32"])
    flags.add_argument("--max-model-len", type=_count)
    flags.add_argument("--max-num-seqs", type=_count, help="the most requests in one batch")
    flags.add_argument("--kv-cache-tokens", type=_count, help="the size of the KV cache")
    flags.add_argument("--memory-fraction", type=float)
    flags.add_argument("--enforce-eager", action="store_true")
    flags.add_argument("--trust-remote-code", action="store_true")
    flags.add_argument("--enable-lora", action="store_true")
    flags.add_argument("--max-lora-rank", type=_count, default=16)
    return flags


def serve(flags: argparse.Namespace) -> None:
    text_side = TextSide(
        flags.model, flags.chat_template, tools=bool(flags.tool_call_parser), reasoning=bool(flags.reasoning_parser)
    )
    _log.info("Loading the model with %s.", flags.backend)
    options = Options(**{field.name: getattr(flags, field.name) for field in fields(Options)})
    backend: Backend = importlib.import_module(f"textgen_runtime.worker.backends.{flags.backend}").load(options)
    backend.warm_up()
    scheduler, limits = Scheduler(backend), backend.limits
    cache = limits.blocks * limits.block_size
    _log.info("Context of %d tokens, KV cache of %d, batches of up to %d.", limits.context, cache, limits.batch)

    threading.stack_size(_STACK_BYTES)
    adapters = AdapterRoutes(backend, scheduler) if flags.enable_lora and isinstance(backend, Adaptable) else None
    app = App(text_side, scheduler, model=flags.served_model_name, engine=flags.backend, adapters=adapters)
    with listening(app, flags.host, flags.port) as port:
        _log.info("Listening on http://%s:%d", flags.host, port)
        scheduler.run()


def main() -> None:
    # The front has drained by the time that a signal comes. As a container's first process we get no default handler.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    _log.addHandler(logging.StreamHandler())
    _log.setLevel(logging.INFO)
    _log.propagate = False
    try:
        serve(parser().parse_args())
    except StartError as error:
        sys.exit(f"{worker.CANNOT_START}{error}")
    except ModelFailed as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
