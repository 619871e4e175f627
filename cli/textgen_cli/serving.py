"""`textgen serve`: a pod's work, on this machine."""

import asyncio
import json
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import uvloop
from pydantic import ValidationError

from textgen_cli import engine_process, manifest, running_engine
from textgen_cli.console import UserError, say
from textgen_cli.endpoint import checked_url
from textgen_cli.local import KEYS_VARIABLE, free_port, http_url, listen
from textgen_cli.local_adapters import LocalAdapters
from textgen_crds.manifest import load
from textgen_crds.service import TextGenService
from textgen_crds.spec import ServiceSpec
from textgen_runtime.config.resolve import resolve
from textgen_runtime.engines.launch import LOOPBACK, Command
from textgen_runtime.protocol.pod import ServerConfig, State
from textgen_runtime.server import log
from textgen_runtime.server.concurrency import first
from textgen_runtime.server.front import Address, Front
from textgen_runtime.server.tracing import TracingError

_LIVE_FIELDS = "adapters, generation, guided, limits and service.corsOrigins"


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
            log.use_words(_in_words)
        log.include_libraries()
        live = _LiveFile(file, service, adapters) if file else None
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
    manifest.note_references("engine.env", engine.env)
    inspection, weights = while_serving.enter_context(manifest.in_use(service, cache_dir))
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
    """Named by their position."""
    given = os.environ.get(KEYS_VARIABLE)
    keys = {f"key-{at}": os.fsencode(key) for at, key in enumerate((given or "").split(","), 1) if key.strip()}
    if not keys and given is not None:
        raise UserError(f"{KEYS_VARIABLE} is set but holds no key: give it keys separated by commas, or unset it")
    if not keys and service.spec.keys_secret:
        raise UserError(f"spec.auth asks for API keys, and here they come from {KEYS_VARIABLE}: set it")
    return keys


class _LiveFile:
    """The live part of a manifest that may be edited while it is served."""

    def __init__(self, file: Path, service: TextGenService, adapters: LocalAdapters | None) -> None:
        self.front: Front | None = None
        self._file = file
        self._adapters = adapters
        self._started_with = service
        self._seen = _stamp(file)
        self._live = resolve(service).live

    def __call__(self) -> str:
        if (stamp := _stamp(self._file)) and stamp != self._seen:
            service = load(self._file)
            self._live, self._seen = resolve(service).live, stamp
            if self._adapters:
                self._adapters.want(service.spec.adapters or [])
            elif service.spec.adapters is not None:
                log.say("The engine was started without adapters, so the first needs a restart.")
            if _needing_restart(service) != _needing_restart(self._started_with):
                log.say(f"{self._file} has changes beyond {_LIVE_FIELDS}. Those need a restart.")
        if not (self._adapters and self.front):
            return self._live.dump()
        warm = {each.id for each in self.front.lifecycle.adapters.reports() if each.state == "Ready"}
        return self._adapters.added_to(self._live, warm).dump()


def _needing_restart(service: TextGenService) -> object:
    spec = service.spec.model_dump(exclude={"adapters", "generation", "guided", "limits"})
    del spec["service"]["corsOrigins"]
    return service.metadata, spec


def _stamp(file: Path) -> tuple[int, int] | None:
    """None for a pipe, which can be read only once, and while an editor is replacing the file."""
    if not file.is_file():
        return None
    status = file.stat()
    return status.st_mtime_ns, status.st_size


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
            tasks = [until_stopped(), _narrate(front, config, http_url(bound.host, bound.port), keyed=keyed)]
            if command:
                tasks.append(engine_process.supervise(command, front.lifecycle))
            await first(*tasks)
    except* UserError as errors:
        raise errors.exceptions[0] from None


async def _narrate(front: Front, config: ServerConfig, url: str, *, keyed: bool) -> None:
    """A model that has never been ready and fails its warmup is an error: nobody watches a status here."""
    was_ready = False
    while True:
        status = front.status()
        if status.rejection and status.config_digest is None:
            raise UserError(status.rejection)
        if status.problem and not was_ready:
            raise UserError(status.problem.message)
        if status.problem:
            log.say(f"Not ready: {status.problem.message}")
        elif status.state is State.WARMING:
            log.say("Warming up.")
        elif status.state is State.READY:
            log.say(f"Ready: {config.served_name} at {url}/v1" + ("" if was_ready else f"\n\n  {_curl(url, keyed)}\n"))
            was_ready = True
        await front.lifecycle.changed()


def _in_words(message: str, fields: Mapping[str, object]) -> str | None:
    """The front's log, for a terminal that also shows the progress."""
    if message == "request":
        line = "{status} {route}: {code}, {completion_tokens} tokens in {duration_ms} ms".format_map(fields)
        return f"{line}, for {fields['key']}" if fields["key"] else line
    if message == "config loaded":
        return "Presets, defaults and limits are loaded."
    if message in ("state", "keys loaded"):  # `_narrate` tells the one, and the other never changes here
        return None
    return f"{message.capitalize()}: {', '.join(f'{name} {value}' for name, value in fields.items() if value)}"


def _curl(url: str, keyed: bool) -> str:
    body = json.dumps({"prompt": "Is the sea salty?", "guided_choice": ["yes", "no"]})
    key = ' -H "Authorization: Bearer $KEY"' if keyed else ""
    return f"curl {url}/v1/text-generation{key} -d {shlex.quote(body)}"
