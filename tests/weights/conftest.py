import json
import os
import random
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import pytest

from testbed.hub import Hub
from textgen_runtime.config.weights import ModelRequest
from textgen_runtime.weights import retry

CONFIG = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "max_position_embeddings": 2048}
FILES = {
    "config.json": CONFIG,
    "tokenizer_config.json": {"chat_template": "{{ messages }}"},
    "model.safetensors": random.Random(0).randbytes(2**20),
}


class Clock:
    """Stands in for `time` in the backoff, so that half a minute of it passes at once."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(retry, "time", Clock())
    return retry.time


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING", "TEXTGEN_", "TRANSFORMERS_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf-home"))
    monkeypatch.setenv("SSL_CERT_FILE", "")  # Loading the system's authorities takes longer than most of these tests.
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)


@pytest.fixture
def hub():
    with Hub() as hub:
        yield hub


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def write_model(tmp_path_factory):
    """A small model in a new folder, with these files added, replaced or, if `None`, left out."""

    def write(changes=None):
        folder = tmp_path_factory.mktemp("model")
        for name, content in {**FILES, **(changes or {})}.items():
            if content is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return folder

    return write


@pytest.fixture
def publish(hub, write_model):
    """Puts such a model on the hub, and returns the request for it."""

    def publish(changes=None, **options):
        hub.add("org/tiny", write_model(changes), **options)
        return ModelRequest(uri="hf://org/tiny", endpoint=hub.endpoint)

    return publish


@pytest.fixture
def origin(write_model):
    return write_model()


@pytest.fixture
def commit(hub, origin):
    return hub.add("org/tiny", origin)


@pytest.fixture
def model(hub, commit):
    return ModelRequest(uri="hf://org/tiny", endpoint=hub.endpoint)


@pytest.fixture
def contents():
    """A folder's files and their bytes, without the manifest."""
    return lambda folder: {
        str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()
    }


@pytest.fixture
def server():
    """Starts a server that answers each GET with `answer(handler) -> (status, headers, body)`, and gives its port."""
    servers = []

    def start(answer, tls=None):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, headers, body = answer(self)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        servers.append(listening := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if tls:
            listening.socket = tls.wrap_socket(listening.socket, server_side=True)
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        return listening.server_port

    yield start
    for listening in servers:
        listening.shutdown()
        listening.server_close()


@pytest.fixture
def step(tmp_path, tmp_path_factory, monkeypatch):
    """Starts a pod's command line as a process. Its termination message goes to `process.report`."""
    # Where bytecode is not kept, compiling takes most of each start.
    if os.environ.get("PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
    processes = []

    def start(command, **options):
        report = tmp_path / f"termination-log-{len(processes)}"
        argv = [sys.executable, *command[1:], f"--report={report}"]
        argv += ["--progress-host=127.0.0.1"] if "fetch" in command else []
        processes.append(process := subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, **options))
        process.report = report
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stderr.close()


@pytest.fixture
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait
