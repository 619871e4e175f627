"""Replicas and routers as a cluster has them: each front on an address of its own, and all on the same two ports."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import servers
from benchmarks.servers import Server
from textgen_cli.local import free_port
from textgen_crds.serving import Warmup
from textgen_runtime.protocol.pod import IDENTITY_FILE, LiveConfig, ServerConfig, service_identity
from textgen_runtime.protocol.router import PodSet, Policy, RouterConfig

_SERVICE = service_identity("benchmarks", servers.MODEL)


@dataclass(frozen=True, slots=True)
class Replicas:
    fronts: Sequence[Server]
    pods: PodSet

    @contextlib.contextmanager
    def router(self, policy: Policy) -> Iterator[Server]:
        config = RouterConfig(service=_SERVICE, served_name=servers.MODEL, stable=self.pods, policy=policy)
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            print(config.dump(), file=file, flush=True)
            with servers.running(_command("router", "127.0.0.1", 0, f"--config={file.name}")) as router:
                yield router


@contextlib.contextmanager
def running(engines: Sequence[Server]) -> Iterator[Replicas]:
    """Starts a front for each engine."""
    hosts = [f"127.0.0.{number + 2}" for number in range(len(engines))]
    pods = PodSet(hosts=hosts, port=free_port(), admin_port=free_port())
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / IDENTITY_FILE).write_text(_SERVICE)
        (live := folder / "live.json").write_text(LiveConfig().dump())
        fronts = []
        for host, engine in zip(hosts, engines, strict=True):
            (config := folder / f"{host}.json").write_text(_config(engine).dump())
            command = _command("server", host, pods.admin_port, f"--config={config}", f"--live-config={live}")
            fronts.append(stack.enter_context(servers.running(command, host=host, port=pods.port)))
        yield Replicas(fronts, pods)


def _config(engine: Server) -> ServerConfig:
    name = servers.MODEL
    return ServerConfig(
        engine="vllm", engine_url=engine.url, served_name=name, model_id=name, warmup=Warmup(builtin=False)
    )


def _command(program: str, host: str, admin_port: int, *flags: str) -> list[str]:
    listening = (f"--host={host}", f"--admin-port={admin_port}", "--linger=0")
    return [sys.executable, "-m", f"textgen_runtime.{program}", *listening, *flags]
