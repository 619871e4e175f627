"""The real client against the stand-in."""

import hashlib
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from huggingface_hub import HfApi, errors

from testbed.hub import Hub

WEIGHTS = random.Random(0).randbytes(300_000)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "repo"
    (folder / "extra").mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    (folder / "extra/说明 1.txt").write_text("notes")
    (folder / "model.safetensors").write_bytes(WEIGHTS)
    return folder


@pytest.fixture
def hub(folder):
    with Hub() as hub:
        hub.add("org/model", folder)
        yield hub


@pytest.fixture
def api(hub):
    return HfApi(endpoint=hub.endpoint, token=False)


def test_a_snapshot_equals_the_folder(hub, api, folder, tmp_path):
    snapshot = Path(api.snapshot_download("org/model", cache_dir=tmp_path / "cache"))
    for name in ("config.json", "extra/说明 1.txt", "model.safetensors"):
        assert (snapshot / name).read_bytes() == (folder / name).read_bytes()
    assert hub.flow.bytes_served == len(WEIGHTS) + len("{}") + len("notes")


def test_the_tree_has_gits_blob_ids_and_lfs_digests(api, folder):
    tree = {entry.path: entry for entry in api.list_repo_tree("org/model", recursive=True)}
    blob_id = subprocess.check_output(["git", "hash-object", folder / "config.json"], text=True).strip()
    assert tree["config.json"].blob_id == blob_id
    assert tree["model.safetensors"].lfs.sha256 == hashlib.sha256(WEIGHTS).hexdigest()
    assert set(tree) - {entry.path for entry in api.list_repo_tree("org/model")} == {"extra/说明 1.txt"}


def test_a_commit_stays_when_its_branch_moves(hub, api, folder):
    old = api.model_info("org/model").sha
    (folder / "new.txt").touch()
    new = hub.add("org/model", folder)
    assert api.model_info("org/model", revision="main").sha == new != old
    assert "new.txt" not in api.list_repo_files("org/model", revision=old)


def test_what_is_missing_raises_the_clients_own_errors(api, tmp_path):
    for token in (False, "hf_any"):
        with pytest.raises(errors.RepositoryNotFoundError):
            api.model_info("org/absent", token=token)
    with pytest.raises(errors.RevisionNotFoundError):
        api.model_info("org/model", revision="absent")
    with pytest.raises(errors.EntryNotFoundError):
        api.hf_hub_download("org/model", "absent.json", cache_dir=tmp_path)


def test_a_gated_repository_lists_its_files_but_serves_them_only_for_its_token(hub, api, folder, tmp_path):
    hub.add("org/gated", folder, token="hf_right")
    assert "config.json" in api.list_repo_files("org/gated")
    for token in (False, "hf_wrong"):
        with pytest.raises(errors.GatedRepoError):
            api.hf_hub_download("org/gated", "config.json", cache_dir=tmp_path, token=token)
    path = api.hf_hub_download("org/gated", "model.safetensors", cache_dir=tmp_path, token="hf_right")
    assert Path(path).read_bytes() == WEIGHTS


def test_a_held_download_stops_at_the_byte_and_goes_on_when_released(hub):
    hub.flow.hold(after_bytes=100_001)
    with ThreadPoolExecutor() as pool:
        download = pool.submit(get_weights, hub)
        hub.flow.wait_until_held()
        served = hub.flow.bytes_served
        hub.flow.release()
    assert served == 100_001
    assert download.result().content == WEIGHTS


def test_a_cut_download_resumes_by_range(hub):
    hub.flow.hold(after_bytes=1000)
    with ThreadPoolExecutor() as pool:
        download = pool.submit(get_weights, hub)
        hub.flow.wait_until_held()
        hub.flow.cut()
    assert isinstance(download.exception(), httpx.RemoteProtocolError)
    assert get_weights(hub, Range="bytes=1000-").content == WEIGHTS[1000:]
    assert get_weights(hub, Range="bytes=0-7").content == WEIGHTS[:8]
    assert get_weights(hub, Range=f"bytes={len(WEIGHTS)}-").status_code == 416


def get_weights(hub, **headers):
    url = f"{hub.endpoint}/org/model/resolve/main/model.safetensors"
    return httpx.get(url, headers=headers, follow_redirects=True, timeout=60)
