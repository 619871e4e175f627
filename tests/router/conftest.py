import pytest

from tests.support.gateway import Namespace
from tests.support.router import Site
from textgen_runtime.router import pods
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


@pytest.fixture
def site(tmp_path, caplog):
    with Site(tmp_path) as started:
        yield started
    assert not [record.getMessage() for record in caplog.get_records("call") if record.name == "asyncio"]


@pytest.fixture
def space(tmp_path, site):
    with Namespace(tmp_path) as started:
        yield started
