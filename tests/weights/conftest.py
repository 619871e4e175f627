import functools
import gc
import http.client
import json
import os
import random
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import botocore.session
import huggingface_hub.constants
import pytest

from testbed.hub import Hub
from tests.support import small_llama
from tests.support.sources import FaultyS3, ModelScopeHub, moto_server
from textgen_runtime.protocol.weights import ModelRequest
from textgen_runtime.weights import fetch, retry
from textgen_runtime.weights.sources import open_source

CONFIG = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "max_position_embeddings": 2048}
FILES = {
    "config.json": CONFIG,
    "tokenizer_config.json": {"chat_template": "{{ messages }}"},
    "model.safetensors": random.Random(0).randbytes(2**20),
}
_SETTINGS = ("HF_", "HUGGING", "TEXTGEN_", "TRANSFORMERS_", "MODELSCOPE_", "AWS_")
_PASSING_THREADS = ("(work)", "(_receive)", "(process_request_thread)")  # Python names a thread for its target.
_one_loader = functools.cache(botocore.session.create_loader)


class Clock:
    """Stands in for `time` in the backoff, so that half a minute of it passes at once."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def settle():
    """Waits for the threads that a failed download leaves behind, at both ends of its connections."""
    earlier = set(threading.enumerate())

    def settle():
        for thread in set(threading.enumerate()) - earlier:
            if thread.name.endswith(_PASSING_THREADS) and thread.is_alive():
                thread.join(60)

    return settle


@pytest.fixture(autouse=True)
def clock(monkeypatch, settle):
    monkeypatch.setattr(retry, "time", Clock())
    yield retry.time
    settle()  # or their backoff would move the next test's clock


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.upper().startswith(_SETTINGS) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf-home"))
    monkeypatch.setenv("MODELSCOPE_HOME", str(tmp_path / "modelscope-home"))
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "aws-sesame1234")
    monkeypatch.setattr(botocore.session, "create_loader", _one_loader)  # so that the API's description is read once
    monkeypatch.setenv("SSL_CERT_FILE", "")  # Loading the system's authorities takes longer than most of these tests.
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)


@pytest.fixture
def scheme():
    """The source under test. `every_source` varies it."""
    return "hf"


@pytest.fixture(scope="session")
def moto():
    with moto_server() as moto:
        gc.freeze()  # or each full collection would walk all that moto and botocore have loaded
        yield moto


@pytest.fixture
def hub(scheme, request):
    servers = {"hf": Hub, "modelscope": ModelScopeHub, "s3": lambda: FaultyS3(request.getfixturevalue("moto"))}
    with servers[scheme]() as hub:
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
def publish(scheme, hub, write_model):
    """Puts such a model on the hub, and returns the request for it."""

    def publish(changes=None, **options):
        hub.add("org/tiny", write_model(changes), **options)
        return ModelRequest(uri=f"{scheme}://org/tiny", endpoint=hub.endpoint)

    return publish


@pytest.fixture
def origin(write_model):
    return write_model()


@pytest.fixture
def model(scheme, hub, origin):
    hub.add("org/tiny", origin)
    return ModelRequest(uri=f"{scheme}://org/tiny", endpoint=hub.endpoint)


@pytest.fixture
def commit(scheme, hub, model):
    return hub.repos["org/tiny"].revisions["main"].sha if scheme == "hf" else open_source(model).resolve()


@pytest.fixture
def relay(hub):
    """Answers as the hub would, but without a length and ignoring any range, as a plain mirror may."""

    def relay(handler):
        connection = http.client.HTTPConnection(*hub.server_address)
        path = urlsplit(handler.path)._replace(scheme="", netloc="").geturl()
        connection.request(handler.command, path, headers={k: v for k, v in handler.headers.items() if k != "Range"})
        response = connection.getresponse()
        headers = {name: value.removeprefix(hub.endpoint) for name, value in response.getheaders()}
        if handler.command == "GET":
            headers = {name: value for name, value in headers.items() if name.lower() != "content-length"}
        return response.status, headers, response.read()

    return relay


@pytest.fixture
def via(scheme, server):
    """The request for the model at a server that answers so."""

    def via(answer, tls=None):
        endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{server(answer, tls)}"
        return ModelRequest(uri=f"{scheme}://org/tiny", endpoint=endpoint)

    return via


@pytest.fixture
def contents():
    """A folder's files and their bytes, without the manifest."""
    return lambda folder: {
        str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()
    }


@pytest.fixture
def server():
    """Starts a server that answers with `answer(handler) -> (status, headers, body)`, and gives its port."""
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

            do_HEAD = do_PUT = do_POST = do_GET

            def log_message(self, *_):
                pass

        servers.append(listening := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        listening.socket.listen(128)  # Ranges come eight at once, and the default queue holds five.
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
def after_a_tick(wait_until):
    """Returns the path once a write would give it another time. A file system's clock may tick only every 10 ms."""

    def after_a_tick(path):
        wait_until(lambda: time.time_ns() > path.stat().st_ctime_ns + 20_000_000)
        return path

    return after_a_tick


@pytest.fixture
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait


@pytest.fixture
def llama(publish, write_model):
    def request(files=None, config=None, *, format="mindformers", local=False):
        usual = {"config.json": small_llama.CONFIG | (config or {}), "tokenizer.json": {}}
        files = usual | {"model.safetensors": small_llama.as_safetensors(small_llama.TENSORS)} | (files or {})
        plain = ModelRequest(uri=write_model(files).as_uri()) if local else publish(files)
        return ModelRequest(**plain.model_dump() | {"format": format})

    return request


@pytest.fixture
def checkpoint(llama, tmp_path):
    return (fetch(llama(local=True), tmp_path / "elsewhere").folder / "model.ckpt").read_bytes()
