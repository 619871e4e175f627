import errno
import json
import os
import shutil
import stat
from types import SimpleNamespace

import huggingface_hub.constants
import pytest

from tests.support.sources import SCHEMES, every_source
from textgen_runtime.protocol.weights import Stage, store_folder
from textgen_runtime.weights import WeightsError, fetch

MANIFEST = ".textgen-manifest.json"


def test_the_folder_is_the_one_that_the_operator_expects(model, commit, origin, store, contents):
    folder = fetch(model, store).folder

    assert folder == store / store_folder(model, commit)
    assert contents(folder) == contents(origin)
    assert json.loads((folder / MANIFEST).read_text())["version"] == 1


def test_any_user_can_read_it_whatever_the_umask(publish, store):
    request = publish({"additional_chat_templates/tools.jinja": b"x"})
    umask = os.umask(0o077)
    try:
        folder = fetch(request, store).folder
    finally:
        os.umask(umask)

    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in [folder, *folder.rglob("*")]}
    assert modes == {(True, 0o755), (False, 0o644)}


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP])
def test_a_volume_that_refuses_chmod_stores_a_model(model, origin, store, contents, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "chmod", refuse)
    monkeypatch.setattr(os, "fchmod", refuse)
    umask = os.umask(0o077)
    try:
        (fetch(model, store).folder / "config.json").unlink()
        assert contents(fetch(model, store).folder) == contents(origin)
    finally:
        os.umask(umask)


@every_source
def test_another_servers_model_is_not_served_for_one_that_is_down(model, store, via):
    fetch(model, store)

    with pytest.raises(WeightsError, match="HTTP 503"):
        fetch(via(lambda _: (503, {}, b"")), store)


@pytest.mark.parametrize("scheme", ["s3"])
def test_nor_when_the_environment_names_the_server(hub, model, store, via, monkeypatch):
    request = model.model_copy(update={"endpoint": None})
    monkeypatch.setenv("AWS_ENDPOINT_URL", hub.endpoint)
    fetch(request, store)
    monkeypatch.setenv("AWS_ENDPOINT_URL", via(lambda _: (503, {}, b"")).endpoint)

    with pytest.raises(WeightsError, match="HTTP 503"):
        fetch(request, store)


def test_a_restart_makes_no_request_and_hashes_nothing(hub, model, commit, store):
    first = fetch(model, store, revision=commit)
    hub.requests.clear()
    progress = []

    assert fetch(model, store, revision=commit, listener=progress.append) == first
    assert (hub.requests, progress) == ([], [])


def test_a_moved_branch_is_followed_and_the_old_revision_stays(model, publish, origin, store, contents):
    old = fetch(model, store).folder
    publish({"model.safetensors": b"newer"})

    assert (fetch(model, store).folder / "model.safetensors").read_bytes() == b"newer"
    assert contents(old) == contents(origin)


@every_source
def test_a_stored_model_starts_without_the_hub_and_says_so(hub, model, store, clock, caplog):
    first = fetch(model, store)
    hub.shutdown()
    hub.server_close()

    assert fetch(model, store) == first
    assert clock.now == 0
    assert "Using the stored revision" in caplog.text


def test_offline_mode_asks_nothing(hub, model, store, monkeypatch, clock):
    first = fetch(model, store)
    hub.requests.clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    assert fetch(model, store) == first
    with pytest.raises(WeightsError, match="HF_HUB_OFFLINE"):
        fetch(model.model_copy(update={"revision": "v2"}), store)
    assert (hub.requests, clock.now) == ([], 0)


def overwrite_and_restore_the_time(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The file system's clock ticks coarsely.
        path.write_bytes(bytes(before.st_size))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("scheme", "name", "damage"),
    [
        ("hf", "config.json", os.unlink),
        ("hf", "config.json", overwrite_and_restore_the_time),
        ("hf", "model.safetensors", lambda path: os.truncate(path, 5)),
        *((scheme, "model.safetensors", overwrite_and_restore_the_time) for scheme in SCHEMES),
    ],
)
def test_a_damaged_file_alone_is_fetched_again(hub, model, commit, origin, store, contents, name, damage):
    folder = fetch(model, store).folder
    served = hub.flow.bytes_served
    damage(folder / name)

    assert contents(fetch(model, store, revision=commit).folder) == contents(origin)
    assert hub.flow.bytes_served - served == (origin / name).stat().st_size


def test_a_damaged_model_is_not_served_when_the_hub_is_down(hub, model, store):
    os.truncate(fetch(model, store).folder / "model.safetensors", 5)
    hub.outage = 503

    with pytest.raises(WeightsError, match="HTTP 503"):
        fetch(model, store)


def test_a_copied_store_is_hashed_once_and_not_downloaded(hub, model, commit, store, tmp_path):
    fetch(model, store)
    copy = shutil.copytree(store, tmp_path / "copy")
    hub.requests.clear()
    first, second = [], []

    fetch(model, copy, revision=commit, listener=first.append)
    fetch(model, copy, revision=commit, listener=second.append)

    assert {progress.stage for progress in first} == {Stage.VERIFYING}
    assert (second, hub.requests) == ([], [])


def test_a_damaged_manifest_costs_no_weights(hub, model, store):
    first = fetch(model, store)
    (first.folder / MANIFEST).write_text("{")
    hub.requests.clear()

    assert fetch(model, store) == first
    assert not [request for request in hub.requests if "safetensors" in request]
    assert json.loads((first.folder / MANIFEST).read_text())["version"] == 1


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
@every_source
def test_wrong_bytes_from_the_hub_are_never_published(model, via, relay, store, name):
    def reversed_on_the_way(handler):
        status, headers, body = relay(handler)
        return status, headers, body[::-1] if handler.path.endswith(name) else body

    with pytest.raises(WeightsError, match=name) as raised:
        fetch(via(reversed_on_the_way), store)

    assert raised.value.failure.reason == "CorruptDownload"
    assert not list(store.glob("[!.]*"))


def test_a_model_that_cannot_fit_fails_before_its_weights_are_downloaded(hub, model, store, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**20, free=2**19))

    with pytest.raises(WeightsError, match=r"1Mi are still to come and .* has 512Ki free") as raised:
        fetch(model, store)

    assert raised.value.failure.reason == "VolumeFull"
    assert hub.flow.bytes_served < 1000


def test_a_damaged_file_makes_room_for_its_replacement(model, origin, store, contents, monkeypatch, after_a_tick):
    def usage(_):
        used = sum(path.stat().st_size for path in store.rglob("*.safetensors"))
        return SimpleNamespace(total=3 * 2**19, free=3 * 2**19 - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    after_a_tick(fetch(model, store).folder / "model.safetensors").write_bytes(bytes(2**20))

    assert contents(fetch(model, store).folder) == contents(origin)


def test_a_store_that_is_no_folder_is_named(model, store):
    store.touch()

    with pytest.raises(WeightsError, match=f"cannot use {store}") as raised:
        fetch(model, store)

    assert raised.value.failure.reason == "StoreNotWritable"
