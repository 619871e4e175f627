import pytest

from tests.support.background import PATIENCE_SECONDS
from tests.support.gateway import Namespace
from tests.support.router import Site
from textgen_runtime.router import pod, pods, upstream
from textgen_runtime.router.gateway import access
from textgen_runtime.server import live
from textgen_runtime.server.engine import watchdog


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(live, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(watchdog, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(pods, "_PERIOD_SECONDS", 0.03)
    monkeypatch.setattr(pods, "_EAGER_SECONDS", 0.03)
    monkeypatch.setattr(access, "FRESH_SECONDS", 0)


@pytest.fixture(autouse=True)
def _no_stall_counts_as_silence(monkeypatch):
    monkeypatch.setattr(pod, "_ANSWER_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr(upstream, "_CONNECT_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr(access, "PATIENCE_SECONDS", PATIENCE_SECONDS)


@pytest.fixture
def site(tmp_path, nothing_escapes_to_the_loop):
    with Site(tmp_path) as started:
        yield started


@pytest.fixture
def space(tmp_path, site):
    with Namespace(tmp_path) as started:
        yield started
