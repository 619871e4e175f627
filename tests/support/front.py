"""The real front before an engine: in this process, which is quick, or as a pod runs it, for signals and resources."""

import asyncio
import contextlib
import functools
import http.client
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support import background
from tests.support.background import PATIENCE_SECONDS, until
from textgen_runtime.constraints.service import Constraints
from textgen_runtime.protocol.pod import IDENTITY_FILE, ServerConfig, digest, last_good_name
from textgen_runtime.server import front
from textgen_runtime.server.keys import read_keys

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]


class _Front:
    """A context manager. `live` is the live config as in YAML, `keys` a Secret's folder, the rest ServerConfig's."""

    address = front.Address("127.0.0.1", 0, 0)

    def __init__(self, engine_url, folder, *, live=None, keys=None, **config):
        names = {"engine": "vllm", "served_name": "smol", "model_id": "org/smol"}
        self.config = ServerConfig(engine_url=engine_url, **names | config)
        self._folder, self._keys = folder, keys
        self.live_file = folder / "live.json"
        self.last_good_file = folder / last_good_name(self.live_file.name)
        self.write_live(live or {})

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._stack = stack
            self.port, self.admin_port = self._start(stack)
            host = f"[{self.address.host}]" if ":" in self.address.host else self.address.host
            self.url, admin_url = (f"http://{host}:{port}" for port in (self.port, self.admin_port))
            self.api, self.admin = (stack.enter_context(_client(url)) for url in (self.url, admin_url))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def chat(self, headers=None, **fields):
        return self.api.post(CHAT, json={"messages": HELLO, **fields}, headers=headers)

    def connect(self, *, admin=False):
        return self._stack.enter_context(Connection(self.admin_port if admin else self.port))

    def begin_chat(self, **fields):
        """Sends a request on a connection of its own, and does not wait for the reply."""
        return self.connect().send(request_bytes({"messages": HELLO, **fields}))

    def status(self):
        return self.admin.get("/status").json()

    def until_status(self, **fields):
        return until(lambda: (status := self.status()).items() >= fields.items() and status)

    def write_live(self, live):
        """Returns the text's digest."""
        text = live if isinstance(live, str) else json.dumps(live)
        staged = self.live_file.with_suffix(".new")
        staged.write_text(text)
        staged.replace(self.live_file)
        return digest(text)

    def reconfigure(self, live):
        self.until_status(configDigest=self.write_live(live))

    def samples(self):
        families = text_string_to_metric_families(self.admin.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(each.value for each in self.samples() if each.name == name and each.labels.items() >= labels.items())


class LocalFront(_Front):
    """All of these share one pool of constraint workers, since starting it is most of a front's start."""

    def drain(self, linger=0):
        """Returns a future."""
        return background.begin(self._front.drain(linger))

    def _start(self, stack):
        self._front = self._make(self._keys and functools.partial(read_keys, self._keys))
        stop, bound = asyncio.Event(), []

        async def serve():
            async with self._front.running(self.address) as address:
                bound.extend((address.port, address.admin_port))
                await stop.wait()

        serving = background.begin(serve())
        stack.callback(serving.result, PATIENCE_SECONDS)
        stack.callback(background.loop().call_soon_threadsafe, stop.set)
        until(lambda: bound or serving.done())
        return bound

    def _make(self, keys):
        last_good, identity = self.last_good_file.read_text, (self._folder / IDENTITY_FILE).read_text
        with mock.patch.object(front, "Constraints", _shared_constraints):
            return front.Front(self.config, self.live_file.read_text, keys, last_good, identity)


class FrontProcess(_Front):
    LINGER_SECONDS = 1

    def log(self):
        lines = (self._folder / "front.log").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def cpu_seconds(self):
        """Of the event loop's thread alone."""
        return int(Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0]) / 1e9

    def megabytes(self):
        """With the helper processes, pages that they share counted once."""
        rollups = (Path(f"/proc/{pid}/smaps_rollup") for pid in _family(self.process.pid))
        return sum(_megabytes(rollup, "Pss_Anon") for rollup in rollups) + self._own("RssFile")

    @contextlib.contextmanager
    def cost(self):
        """Yields a dict that afterwards holds the CPU `seconds` spent, and the `megabytes` of peak growth."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")  # forgets the peak
        seconds, megabytes, cost = self.cpu_seconds(), self._own("VmRSS"), {}
        yield cost
        cost.update(seconds=self.cpu_seconds() - seconds, megabytes=self._own("VmHWM") - megabytes)

    def _own(self, field):
        return _megabytes(Path(f"/proc/{self.process.pid}/status"), field)

    def _program(self):
        config = self._folder / "config.json"
        config.write_text(self.config.dump())
        return ["textgen_runtime.server", f"--config={config}", f"--live-config={self.live_file}"]

    def _start(self, stack):
        argv = [sys.executable, "-m", *self._program()]
        argv += ["--host=127.0.0.1", "--port=0", "--admin-port=0", f"--linger={self.LINGER_SECONDS}"]
        argv += [f"--api-keys={self._keys}"] if self._keys else []
        with (self._folder / "front.log").open("wb") as log:
            environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
            self.process = stack.enter_context(subprocess.Popen(argv, stdout=log, env=environment))
        stack.callback(self.process.kill)
        line = until(lambda: next((line for line in self.log() if line["message"] == "listening"), None))
        return line["port"], line["admin_port"]


class Connection:
    """A bare socket, for what an HTTP client will not do: send half, leave early, read late."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def send(self, data):
        self.socket.sendall(data)
        return self

    def head(self, method="POST"):
        """The next reply as an http.client response, with its body still to be read."""
        reply = http.client.HTTPResponse(_Borrowed(self.file), method=method)
        reply.begin()
        return reply

    def reply(self, method="POST"):
        head = self.head(method)
        return httpx.Response(head.status, headers=head.getheaders(), content=head.read())

    def is_closed(self):
        """Waits for the end of the connection, or for a byte."""
        return self.file.read(1) == b""

    def close(self):
        self.file.close()
        self.socket.close()


def request_bytes(body, *headers, path=CHAT, version="1.1"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"POST {path} HTTP/{version}", "host: test", f"content-length: {len(data)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + data


def events(stream):
    """The data of a response's server-sent events, parsed; `[DONE]` stays a string."""
    text = stream.decode() if isinstance(stream, bytes) else stream.text
    data = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
    return [each if each == "[DONE]" else json.loads(each) for each in data]


def deltas(stream, field="content"):
    chunks = [event for event in events(stream) if "choices" in event]
    return [choice["delta"][field] for chunk in chunks for choice in chunk["choices"] if choice["delta"].get(field)]


def error_of(response):
    return response.status_code, response.json().get("error", {}).get("code")


class _Borrowed:
    """One buffer for all the replies on a connection; http.client would make and close one for each."""

    def __init__(self, file):
        self._file = file

    def __getattr__(self, name):
        return getattr(self._file, name)

    def makefile(self, mode):
        return self

    def close(self):
        pass

    flush = close


@functools.cache
def _shared_constraints():
    shared = Constraints()
    background.run(shared.start())
    return mock.Mock(wraps=shared, start=mock.AsyncMock(), close=mock.AsyncMock())


def _client(url):
    return httpx.Client(base_url=url, timeout=PATIENCE_SECONDS, verify=False, trust_env=False)


def _family(pid):
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    family = [pid]
    for member in family:
        family.extend(child for child, parent in parents.items() if parent == member)
    return family


def _megabytes(path, field):
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        for line in path.read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) * 1024 / 1e6
    return 0
