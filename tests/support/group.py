"""A group on loopback: each rank's runtime and gate as real processes, around an engine that needs no model."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import httpx

from tests.support import background
from tests.support.manifests import CHECKOUT
from tests.support.ports import reserved_port
from textgen_cli.local import http_url
from textgen_crds.engine import Degrees
from textgen_runtime.protocol import group
from textgen_runtime.protocol.pod import ServerConfig
from textgen_runtime.ranks import gate_program

# Like a real leader, the scripted engine goes on when a follower dies. So only our own programs can end its requests.
_ENGINE = """
import json, os, pathlib, signal, sys
pathlib.Path(sys.argv[1]).write_text(json.dumps({"pid": os.getpid(), "argv": sys.argv[2:], "env": dict(os.environ)}))
signal.pause()
"""


class Pod:
    def __init__(self, owner, rank):
        self._owner, self._rank = owner, rank
        self._record = owner.folder / f"engine-{rank}.json"
        self._gate_port, self._admin_port = owner.reserve_port("127.0.0.1"), owner.reserve_port(owner.address)
        self.runtime = self.gate = None
        self.board = owner.folder / f"adapters-{rank}"
        self.board.mkdir()
        self._config = owner.folder / f"config-{rank}.json"
        self._config.write_text(owner.config.model_copy(update={"adapters_dir": str(self.board)}).dump())

    def start_runtime(self, leader=None):
        owner = self._owner
        ports = {"port": owner.port, "admin-port": self._admin_port, "group-port": owner.group_port}
        files = {name: owner.folder / f"{name}.json" for name in ("live-config", "group")} | {"config": self._config}
        flags = {**ports, **files, "gate-port": self._gate_port, "host": owner.address, "linger": 0.1}
        identity = {
            group.POD_VARIABLE: f"chat-1-{self._rank}",
            group.ADDRESS_VARIABLE: owner.address,
            group.LEADER_VARIABLE: leader or owner.address,
        }
        command = ["-m", "textgen_runtime.ranks", *(f"--{name}={value}" for name, value in flags.items())]
        self.runtime = owner.spawn(command, identity)

    def start_gate(self, **env):
        self._record.unlink(missing_ok=True)
        engine = [sys.executable, "-ISc", _ENGINE, self._record]
        self.gate = self._owner.spawn(
            ["-IS", gate_program.__file__, self._gate_port, group.EXIT_WITH_GROUP, *engine], env
        )

    @property
    def engine(self):
        """What the engine was started with, once it has been."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            return json.loads(self._record.read_text())
        return None

    def kill_engine(self):
        os.kill(self.engine["pid"], signal.SIGKILL)

    def ask(self, path):
        with contextlib.suppress(httpx.TransportError):
            return self._owner.http.get(http_url(self._owner.address, self._admin_port) + path)
        return httpx.Response(502, json={})

    @property
    def is_ready(self):
        return self.ask("/readyz").is_success


class Group(contextlib.ExitStack):
    def __init__(self, folder, engine, nodes=2, address="127.0.0.1"):
        super().__init__()
        self.folder, self.address = folder, address
        self.port, self.group_port = self.reserve_port(address), self.reserve_port(address)
        self.http = self.enter_context(httpx.Client(base_url=http_url(address, self.port), timeout=30, trust_env=False))
        self.config = ServerConfig(engine="vllm", engine_url=engine.url, served_name="chat", model_id="org/chat")
        (folder / "live-config.json").write_text("{}")
        ranks = group.GroupConfig(nodes=nodes, degrees=Degrees(pipeline=nodes))
        (folder / "group.json").write_text(ranks.model_dump_json())
        self.pods = [Pod(self, rank) for rank in range(nodes)]

    def reserve_port(self, address):
        return self.enter_context(reserved_port(address))

    def spawn(self, arguments, env):
        process = subprocess.Popen([sys.executable, *map(str, arguments)], env=os.environ | env, cwd=CHECKOUT)
        self.callback(process.wait)
        self.callback(process.send_signal, signal.SIGCONT)
        # A gate takes its engine with it only if it is asked.
        self.callback(process.terminate if gate_program.__file__ in arguments else process.kill)
        return process

    def start(self):
        """Starts whatever does not run, as the kubelet would, and waits until every rank is ready."""
        for pod in self.pods:
            if not pod.runtime or pod.runtime.poll() is not None:
                pod.start_runtime()
            if not pod.gate or pod.gate.poll() is not None:
                pod.start_gate()
        background.until(lambda: all(pod.is_ready and pod.engine for pod in self.pods), 120)
        return self

    @property
    def status(self):
        return self.pods[0].ask("/status").json().get("group") or {}
