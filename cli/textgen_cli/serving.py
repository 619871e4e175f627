"""`textgen serve`: a pod's work, on this machine."""

import asyncio
import os
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import uvloop
from pydantic import ValidationError

from textgen_cli import engine_process, manifest, model_env, model_files, narration, running_engine
from textgen_cli.console import UserError, say
from textgen_cli.endpoint import checked_url
from textgen_cli.live_manifest import LiveManifest
from textgen_cli.local import KEYS_VARIABLE, free_port, http_url, listen
from textgen_cli.local_adapters import LocalAdapters
from textgen_crds.service import TextGenService
from textgen_crds.spec import ServiceSpec
from textgen_runtime.config.resolve import resolve
from textgen_runtime.engines.launch import LOOPBACK, Command
from textgen_runtime.protocol.pod import ServerConfig
from textgen_runtime.server import log
from textgen_runtime.server.concurrency import first
from textgen_runtime.server.front import Address, Front
from textgen_runtime.server.tracing import TracingError


def serve(
    source: str | None,
    address: Address,
    *,
    engine: str | None,
    accelerator: str | None,
    cache_dir: Path | None,
    python: Path | None,
    engine_url: str | None,
    cors_origins: list[str],
) -> None:
    """Serves until a signal comes. `source` is a manifest or a model, and a running engine needs neither."""
    if engine_url is not None and (python or cache_dir):
        raise UserError("--engine-url starts and downloads nothing: leave out --engine-python and --cache-dir")
    python = python or Path(sys.executable)
    file = Path(source) if source is not None and manifest.is_manifest(source) else None
    if engine_url is not None and not file:
        service = running_engine.service_at(engine_url, source, engine, accelerator)
    elif source is not None:
        service = manifest.given(source, engine, accelerator, python=python)
    else:
        raise UserError("say what to serve: a model such as org/name, a manifest, or --engine-url")
    if cors_origins and file:
        raise UserError(f"{file} is a manifest: leave out --cors-origin, and set service.corsOrigins there")
    if cors_origins:
        service = _with_origins(service, cors_origins)
    if unused := [name for name in ("autoscaling", "routing") if getattr(service.spec, name)]:
        say(f"One replica runs here, and never sleeps. Only a cluster heeds {' and '.join(unused)}.")
    keys = _keys(service)
    for flag, port in (("--port", address.port), ("--admin-port", address.admin_port)):
        listen(address.host or "", port, flag).close()
    if address.port and address.port == address.admin_port:
        raise UserError(f"--port and --admin-port are both {address.port}")
    with manifest.explained(), ExitStack() as while_serving:
        if engine_url is None:
            if not file:
                spec = service.spec
                say(f"Serving {spec.model.uri} with {spec.engine.name} on {spec.accelerator.type}.")
            config, command, adapters = _own_engine(service, cache_dir, python, while_serving)
        else:
            config, command, adapters = _running_engine(service, engine_url), None, None
        if sys.stdout.isatty():
            log.use_words(narration.in_words)
        log.include_libraries()
        live = LiveManifest(file, service, adapters) if file else None
        try:
            front = Front(config, live or resolve(service).live.dump, (lambda: keys) if keys else None)
        except TracingError as error:
            raise UserError(str(error)) from None
        if live:
            live.front = front
        uvloop.run(_run(front, config, address, command, keyed=bool(keys)))


def _with_origins(service: TextGenService, origins: list[str]) -> TextGenService:
    try:
        section = ServiceSpec(cors_origins=origins)
    except ValidationError as error:
        given = error.errors()[0]["input"]
        raise UserError(
            f"--cors-origin takes a site with no path, such as https://app.example, not {given!r}"
        ) from None
    return service.model_copy(update={"spec": service.spec.model_copy(update={"service": section})})


def _own_engine(
    service: TextGenService, cache_dir: Path | None, python: Path, while_serving: ExitStack
) -> tuple[ServerConfig, Command, LocalAdapters | None]:
    spec = service.spec
    if spec.accelerator.nodes > 1:
        raise UserError(
            f"spec.accelerator.nodes: textgen serve runs on this machine alone, not on {spec.accelerator.nodes} nodes: "
            "leave it out, or apply the manifest to a cluster"
        )
    launch = resolve(service).engine
    version = spec.engine.version or engine_process.installed_version(python, launch)
    engine = spec.engine.model_copy(update={"version": version})
    service = service.model_copy(update={"spec": spec.model_copy(update={"engine": engine})})
    resolve(service)  # what it refuses should not wait for the download
    model_env.note_references("engine.env", engine.env)
    inspection, weights = while_serving.enter_context(model_files.in_use(service, cache_dir))
    adapters = None
    if spec.adapters is not None:
        from textgen_cli.download import store_root

        board = Path(while_serving.enter_context(tempfile.TemporaryDirectory(prefix="textgen-")))
        adapters = LocalAdapters(service.spec, inspection, weights, store_root(cache_dir), board, while_serving)
    resolved = resolve(service, inspection, support=adapters.support if adapters else None)
    template = None
    if resolved.chat_template:
        scratch = while_serving.enter_context(tempfile.TemporaryDirectory(prefix="textgen-"))
        template = Path(scratch) / "chat_template.jinja"
        template.write_text(resolved.chat_template, encoding="utf-8")
    port = free_port()
    command = resolved.engine.command(
        python=str(python), weights=str(weights), port=port, chat_template=str(template) if template else None
    )
    config = resolved.server_config(http_url(LOOPBACK, port), str(weights), str(adapters.board) if adapters else None)
    return config, command, adapters


def _running_engine(service: TextGenService, url: str) -> ServerConfig:
    if service.spec.adapters is not None:
        raise UserError("spec.adapters needs an engine that textgen starts: leave out --engine-url")
    launching = service.spec.engine.model_dump(exclude_defaults=True, exclude={"name"})
    unused = [f"engine.{name}" for name in launching]
    if service.spec.model.chat_template:
        unused.append("model.chatTemplate")
    if unused:
        say(f"The engine already runs, so these have no effect: {', '.join(unused)}.")
    return resolve(service).server_config(checked_url(url, "--engine-url"), None)


def _keys(service: TextGenService) -> dict[str, bytes]:
    """Returns the API keys from the environment, each named by its position there."""
    given = os.environ.get(KEYS_VARIABLE)
    keys = {f"key-{at}": os.fsencode(key) for at, key in enumerate((given or "").split(","), 1) if key.strip()}
    if not keys and given is not None:
        raise UserError(f"{KEYS_VARIABLE} is set but holds no key: give it keys separated by commas, or unset it")
    if not keys and service.spec.keys_secret:
        raise UserError(f"spec.auth asks for API keys, and here they come from {KEYS_VARIABLE}: set it")
    return keys


async def _run(front: Front, config: ServerConfig, address: Address, command: Command | None, *, keyed: bool) -> None:
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)

    async def until_stopped() -> None:
        await signals.get()
        log.say("Stopping when the requests under way have finished. Ctrl-C again stops now.")
        await first(front.drain(0), signals.get())

    try:
        async with front.running(address) as bound:
            log.say(f"Status and metrics: {http_url(bound.host, bound.admin_port)}")
            log.say(f"Waiting for {config.engine} at {config.engine_url}.")
            tasks = [until_stopped(), narration.narrate(front, config, http_url(bound.host, bound.port), keyed=keyed)]
            if command:
                tasks.append(engine_process.supervise(command, front.lifecycle))
            await first(*tasks)
    except* UserError as errors:
        raise errors.exceptions[0] from None
