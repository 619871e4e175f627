import re
from pathlib import Path

import pytest

from textgen_runtime.protocol.weights import ModelRequest, claim_of
from textgen_runtime.weights import WeightsError, fetch, inspect

without_commits = pytest.mark.parametrize("scheme", ["modelscope", "s3"])
only_modelscope = pytest.mark.parametrize("scheme", ["modelscope"])


@without_commits
def test_changed_files_are_noticed_and_the_remedy_works(model, commit, publish, store, clock):
    publish({"model.safetensors": bytes(2**20)})  # of the same size

    with pytest.raises(WeightsError) as raised:
        fetch(model, store, revision=commit)

    assert (raised.value.failure.reason, raised.value.failure.permanent, clock.now) == ("SourceChanged", True, 0)
    pinned = model.model_copy(update={"revision": re.search(r"model.revision to (\S+)", str(raised.value))[1]})
    assert (fetch(pinned, store).folder / "model.safetensors").read_bytes() == bytes(2**20)


@without_commits
def test_a_damaged_store_is_not_repaired_with_newer_files(model, commit, publish, store):
    (fetch(model, store).folder / "model.safetensors").unlink()
    publish({"model.safetensors": bytes(2**20)})

    with pytest.raises(WeightsError, match="have changed since"):
        fetch(model, store, revision=commit)


@without_commits
def test_an_edited_readme_is_no_change(model, commit, publish):
    publish({"README.md": b"Now with a licence."})

    assert inspect(model).revision == commit


@only_modelscope
def test_a_tag_stays_in_the_remedy_when_it_moves(publish, store):
    request = publish(revision="v1").model_copy(update={"revision": "v1"})
    before = inspect(request).revision
    publish({"model.safetensors": b"newer"}, revision="v1")

    with pytest.raises(WeightsError, match=r"model\.revision to v1@files-") as raised:
        fetch(request, store, revision=before)

    pinned = request.model_copy(update={"revision": re.search(r"v1@\S+", str(raised.value))[0]})
    assert inspect(pinned).weight_bytes == len(b"newer")


@only_modelscope
def test_modelscope_takes_a_token_and_tells_nothing_of_the_machine(publish, store, via, relay, monkeypatch, tmp_path):
    request = publish(token="ms-theright1")
    with pytest.raises(WeightsError, match=r"no token was given.*MODELSCOPE_API_TOKEN"):
        inspect(request)

    monkeypatch.setenv("MODELSCOPE_API_TOKEN", "ms-theright1\n")
    seen = []
    fetch(via(lambda handler: seen.append((handler.path, handler.headers)) or relay(handler)), store)

    assert all(path.startswith("/api/v1/models/org/tiny/repo") for path, _ in seen)
    assert {re.sub("/[^;]*", "", headers["User-Agent"]) for _, headers in seen} == {"modelscope_hub; textgen"}
    assert not (tmp_path / "modelscope-home").exists()


@only_modelscope
def test_modelscope_works_for_a_user_with_no_home(model, monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.delenv("MODELSCOPE_HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)

    assert inspect(model).weight_bytes == 2**20
    assert Path.home()  # which the client asks for as it is imported


def test_a_claim_is_used_in_place(origin, store, monkeypatch):
    monkeypatch.setattr("textgen_runtime.protocol.weights.CLAIM_MOUNT", origin.parent)
    request = ModelRequest(uri=f"pvc://models/{origin.name}/")

    assert fetch(request, store, revision=inspect(request).revision).folder == origin
    assert claim_of(request.uri) == ("models", origin)
    assert not store.exists()
