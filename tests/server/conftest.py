import contextlib

import pytest

from tests.support.front import LocalFront
from tests.support.scripted_engine import ScriptedEngine
from tests.support.watchdog import HeldWatchdog
from textgen_runtime.server import lifecycle, live, log
from textgen_runtime.server.engine import watchdog


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(live, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(watchdog, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(lifecycle, "_FIRST_RETRY_SECONDS", 0.05)


@pytest.fixture(autouse=True)
def _watched_loop(nothing_escapes_to_the_loop):
    pass


@pytest.fixture
def held_watchdog(monkeypatch):
    monkeypatch.setattr(lifecycle, "Watchdog", HeldWatchdog)


@pytest.fixture
def written(monkeypatch):
    """Gives the log so far. pytest's capture loses what the log's thread writes while the capture is being read."""
    parts = []
    monkeypatch.setattr(log.Lines, "_write", lambda _, data: parts.append(data))
    return lambda: b"".join(parts).decode()


@pytest.fixture
def dialect():
    """Tests that concern both engines parametrize this."""
    return "vllm"


@pytest.fixture
def engine(dialect):
    with ScriptedEngine(dialect) as running:
        yield running


@pytest.fixture
def serve(engine, tmp_path):
    """Starts a front, waits for a state, and forgets what the engine was sent on the way."""
    with contextlib.ExitStack() as stack:

        def start(kind=LocalFront, state="Ready", **config):
            config = {"engine": engine.dialect, "warmup": {"builtin": False}} | config
            front = stack.enter_context(kind(engine.url, tmp_path, **config))
            front.until_status(state=state)
            engine.requests.clear()
            return front

        yield start


@pytest.fixture
def front(serve):
    return serve()
