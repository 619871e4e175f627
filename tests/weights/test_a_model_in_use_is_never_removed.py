import errno
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from textgen_runtime.protocol.weights import compile_caches, sweep_command
from textgen_runtime.weights import WeightsError, fetch, hold, inventory, sweeping, usage
from textgen_runtime.weights.inventory import ModelInUseError, remove_model, stored_models

HOLDS = """
import pathlib, sys
from textgen_runtime.weights import hold
with hold(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def age(store, days):
    then = (datetime.now(UTC) - timedelta(days=days)).timestamp()
    for path in store.rglob("*"):
        if path.is_dir() or path.parent.name == ".used" or path.name.startswith("."):
            os.utime(path, (then, then))


def idle_days(store):
    (model,) = stored_models(store)
    return (datetime.now(UTC) - model.last_used).days


def test_what_was_compiled_for_a_model_goes_with_it(model, commit, store):
    name = fetch(model, store).folder.name
    own, others = (store / compile_caches(each) / "team.smol" for each in (name, "another"))
    for folder in (own, others):
        folder.mkdir(parents=True)
    remove_model(store, name)
    assert (own.parent.exists(), others.exists()) == (False, True)


def test_a_model_is_listed_and_removed_and_other_folders_are_left(model, commit, store):
    assert stored_models(store) == []
    folder = fetch(model, store).folder
    (others := store / f"backup-{'0' * 20}").mkdir()

    (listed,) = stored_models(store)

    assert (listed.folder, listed.uri, listed.revision, listed.in_use) == (folder, model.uri, commit, False)
    assert listed.size == sum(path.stat().st_size for path in folder.iterdir())
    for name in (others.name, "..", f"../{store.name}/{folder.name}", ""):
        with pytest.raises(WeightsError, match="holds no model named"):
            remove_model(store, name)
    assert remove_model(store, listed.name) == listed
    assert (stored_models(store), list(store.glob("[!.]*"))) == ([], [others])
    assert fetch(model, store).folder.is_dir()


def test_it_is_held_until_its_last_holder_ends_or_is_killed(model, store):
    folder = fetch(model, store).folder
    with subprocess.Popen(
        [sys.executable, "-c", HOLDS, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        with hold(folder):
            assert other.stdout.readline()
        assert stored_models(store)[0].in_use
        with pytest.raises(ModelInUseError, match="hf://org/tiny is in use"):
            remove_model(store, folder.name)
        other.kill()

    remove_model(store, folder.name)
    with pytest.raises(WeightsError, match="has just been removed"), hold(folder):
        pass


def test_fetching_and_holding_are_uses_and_listing_is_none(model, store, monkeypatch, wait_until):
    folder = fetch(model, store).folder
    age(store, 9)
    assert [idle_days(store), idle_days(store)] == [9, 9]
    fetch(model, store)
    assert idle_days(store) == 0

    with hold(folder):
        age(store, 9)
    assert idle_days(store) == 0

    monkeypatch.setattr(usage, "_RECORD_EVERY_SECONDS", 0.01)
    with hold(folder):
        age(store, 9)
        wait_until(lambda: idle_days(store) == 0)


def test_a_model_with_no_record_was_last_used_when_it_was_stored(model, store):
    fetch(model, store)
    shutil.rmtree(store / ".used")
    age(store, 9)

    assert idle_days(store) == 9
    assert not (store / ".used").exists()


def test_a_download_is_in_use_while_it_runs_and_can_be_removed_once_it_has_failed(
    hub, model, store, settle, wait_until
):
    hub.flow.hold(after_bytes=2**19)
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(fetch, model, store)
        hub.flow.wait_until_held()
        try:
            wait_until(lambda: stored_models(store)[0].size)
            (listed,) = stored_models(store)
            assert (listed.uri, listed.in_use) == (None, True)
            with pytest.raises(ModelInUseError):
                remove_model(store, listed.name)
        finally:
            hub.outage = 503
            hub.flow.cut()

    assert isinstance(fetching.exception(), WeightsError)
    settle()
    assert remove_model(store, listed.name).size > 0
    assert stored_models(store) == []


def test_a_folder_outside_any_store_is_not_written_to(model, store, tmp_path):
    copy = shutil.copytree(fetch(model, store).folder, tmp_path / "mine" / "copy")

    with hold(copy):
        assert list(copy.parent.iterdir()) == [copy]


@pytest.fixture
def several(publish, store):
    return lambda count: [fetch(publish({"model.safetensors": b"%d" % n}), store).folder for n in range(count)]


def test_a_sweep_removes_only_what_nothing_has_used_for_long(several, store, step):
    unused, served, held, recent = several(4)
    (abandoned := store / ".partial" / f"hf-org-big-{'0' * 20}").mkdir()
    (users_own := store / "datasets").mkdir()
    (store / ".used" / served.name).unlink()  # as release 0.1.0 leaves it
    with hold(held):
        age(store, 31)
        os.utime(store / ".used" / recent.name, (time.time() - 29 * 86400,) * 2)
        process = step(sweep_command(str(store), 30, [served.name]))
        log = process.communicate()[1]

    assert (process.returncode, f"Removed {unused.name}" in log) == (0, True)
    assert (set(store.glob("[!.]*")), abandoned.exists()) == ({served, held, recent, users_own}, False)
    sweeping.sweep(store, 1, [])  # The pod has gone since, and its model was in use until then.
    assert set(store.glob("[!.]*")) == {served, held, users_own}


def test_a_model_that_a_pod_starts_on_during_a_sweep_stays(model, commit, store, monkeypatch):
    folder = fetch(model, store).folder
    age(store, 31)
    listed = stored_models(store)
    fetch(model, store, revision=commit)
    monkeypatch.setattr(sweeping, "stored_models", lambda _: listed)

    sweeping.sweep(store, 30, [])

    assert folder.is_dir()


def test_a_model_that_cannot_be_removed_is_reported_and_keeps_no_other(several, store, monkeypatch):
    def refuse_one(path, remove=shutil.rmtree):
        if path.name == stuck.name:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        remove(path)

    stuck = several(3)[1]
    age(store, 31)
    monkeypatch.setattr(inventory.shutil, "rmtree", refuse_one)

    with pytest.raises(WeightsError, match=stuck.name):
        sweeping.sweep(store, 30, [])

    assert [model.name for model in stored_models(store)] == [stuck.name]
