"""Sorts tests into tiers by folder, and keeps a tier that cannot run here from passing in silence."""

import functools
import gc
import os
from pathlib import Path

import pytest
from hypothesis.internal.conjecture import providers

from testbed import cluster, machine, target

_TESTS = Path(__file__).parent
_TIER_OF_FOLDER = {"packaging": "packaging", "real": "engine", "e2e": "cluster"}
_OBSTACLES = {
    "packaging": machine.cannot_package,
    "engine": machine.cannot_run_engines,
    "cluster": target.unavailable,
}
# These fixtures run a real engine, or cordon the node.
_ALONE_ON_THE_CLUSTER = {"started_model", "drain"}
# A tier's first test may have to install an engine, and then to start it.
_TIER_TIMEOUT_SECONDS = 900

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
# Hypothesis also draws the literals of the modules that are loaded. Even with a fixed seed, its examples would then
# depend on which tests the process has run before.
providers._get_local_constants = providers.Constants


@pytest.hookimpl(tryfirst=True)  # Before -m selects by marker.
def pytest_collection_modifyitems(items):
    for item in items:
        if tier := _TIER_OF_FOLDER.get(_folder(item)):
            item.add_marker(tier)
        if _ALONE_ON_THE_CLUSTER.intersection(item.fixturenames):
            item.add_marker("alone")
        if _tier(item) and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(_TIER_TIMEOUT_SECONDS))
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(_group(item)))


@pytest.hookimpl(tryfirst=True)  # Before any fixture starts an engine.
def pytest_runtest_setup(item):
    tier = _tier(item)
    if not tier or not (reason := _obstacle(tier, _folder(item))):
        return
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must run the {tier} tier, but: {reason}", pytrace=False)
    # A report's properties reach the summary from pytest-xdist's processes too.
    item.user_properties.append(("skipped_tier", f"Skipped the {tier} tier: {reason}"))
    pytest.skip(reason)


@pytest.fixture(scope="module")
def _no_earlier_garbage():
    """asyncio logs a lost task or session when it is collected, which may be during another file's test."""
    gc.collect()


@pytest.fixture
def nothing_escapes_to_the_loop(_no_earlier_garbage, caplog):
    """An exception in a protocol's callback only closes its connection, which a test could take for the right end."""
    yield
    assert not [record.getMessage() for record in caplog.get_records("call") if record.name == "asyncio"]


def pytest_terminal_summary(terminalreporter):
    properties = [
        each for report in terminalreporter.stats.get("skipped", []) for each in getattr(report, "user_properties", [])
    ]
    for line in sorted({value for name, value in properties if name == "skipped_tier"}):
        terminalreporter.write_line(line, yellow=True, bold=True)


def _folder(item):
    return item.path.relative_to(_TESTS).parts[0] if item.path.is_relative_to(_TESTS) else None


def _group(item):
    """Tests of one group share a process, so engines run one at a time and a file's fixtures are made once."""
    return "engines" if "engine_slot" in item.fixturenames else item.nodeid.partition("::")[0]


def _tier(item):
    return next((tier for tier in _OBSTACLES if item.get_closest_marker(tier)), None)


@functools.cache
def _obstacle(tier, folder):
    if (tier, folder) == ("cluster", "testbed"):  # These start nodes of their own.
        return "already inside the test cluster" if cluster.inside() else machine.cannot_run_cluster()
    return _OBSTACLES[tier]()
