import re
from pathlib import Path

import pytest

from textgen_runtime.protocol.weights import ModelRequest, claim_of, fetch_command, pinned_request
from textgen_runtime.weights import WeightsError, fetch, inspect

UNSERVED = dict.fromkeys(
    ("README.md", "checkpoint-500/optimizer.bin", "checkpoint-500/model.safetensors", "training_args.bin", "train.py"),
    b"written later",
)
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
def test_files_that_are_not_served_are_no_change(model, commit, publish, origin, store, contents):
    publish(UNSERVED)

    assert inspect(model).revision == commit
    assert contents(fetch(model, store, revision=commit).folder) == contents(origin)


@without_commits
def test_a_shard_counts_wherever_its_index_puts_it(publish):
    layout = {"model.safetensors": None, "model.safetensors.index.json": {"weight_map": {"a": "x/odd.safetensors"}}}
    before = inspect(publish(layout | {"x/odd.safetensors": b"1"})).revision

    assert inspect(publish(layout | {"x/odd.safetensors": b"1", "model-2.safetensors": b"2"})).revision == before
    assert inspect(publish(layout | {"x/odd.safetensors": b"2"})).revision != before


@pytest.fixture
def with_history(scheme, hub):
    if scheme == "s3":
        hub.moto.s3.create_bucket(Bucket="org")
        hub.moto.s3.put_bucket_versioning(Bucket="org", VersioningConfiguration={"Status": "Enabled"})
    hub.keeps_history = True


@without_commits
def test_a_revision_outlives_changes_where_the_source_keeps_history(
    with_history, model, publish, origin, store, contents
):
    first = inspect(model).revision
    second = inspect(publish({"model.safetensors": b"second"})).revision
    assert inspect(publish({"model.safetensors": b"second", **UNSERVED})).revision == second
    publish({"model.safetensors": b"third", "config.json": {"model_type": "other"}})

    assert contents(fetch(model, store, revision=first).folder) == contents(origin)
    assert (fetch(model, store, revision=second).folder / "model.safetensors").read_bytes() == b"second"
    assert inspect(pinned_request(fetch_command(model, second, "/store", 0))).revision == second
    assert inspect(model).weight_bytes == len(b"third")


@pytest.mark.parametrize("scheme", ["s3"])
def test_it_outlives_their_deletion_in_mid_download(with_history, hub, model, origin, store, contents, via, relay):
    def cut_and_delete(handler):
        status, headers, body = relay(handler)
        if len(body) == 2**20 and "versionId" not in handler.path:
            for path in origin.iterdir():
                hub.moto.s3.delete_object(Bucket="org", Key=f"tiny/{path.name}")
            body = body[:1000]
        return status, headers, body

    assert contents(fetch(via(cut_and_delete), store).folder) == contents(origin)


@pytest.mark.parametrize("scheme", ["s3"])
def test_keys_that_may_not_list_versions_are_told_what_would_help(model, commit, publish, store, via, relay):
    publish({"model.safetensors": b"newer"})
    request = via(lambda handler: (403, {}, b"") if "versions" in handler.path else relay(handler))

    with pytest.raises(WeightsError, match=r"have changed since.*s3:ListBucketVersions"):
        fetch(request, store, revision=commit)


@only_modelscope
def test_a_pinned_request_keeps_its_tag(publish):
    request = publish(revision="v1").model_copy(update={"revision": "v1"})
    publish({"model.safetensors": b"on master"})
    resolved = inspect(request)

    assert inspect(pinned_request(fetch_command(request, resolved.revision, "/store", 0))) == resolved


@only_modelscope
def test_a_passing_denial_of_a_later_listing_costs_no_commit(with_history, commit, via, relay):
    denials = [(403, {}, b"")] * 2
    request = via(lambda handler: denials.pop() if denials and "=master" not in handler.path else relay(handler))

    assert re.fullmatch("[0-9a-f]{40}@files-.*", commit)
    assert (inspect(request).revision, denials) == (commit, [])


@only_modelscope
def test_a_listing_that_the_hub_cuts_short_is_completed(hub, publish, store, monkeypatch):
    request = publish({f"a/{n}.png": b"x" for n in range(9)} | {"additional_chat_templates/tools.jinja": b"x"})
    hub.cap = 6
    monkeypatch.setattr("textgen_runtime.weights.sources.modelscope.REPO_FILES_TRUNCATION_LIMIT", hub.cap)

    assert (fetch(request, store).folder / "additional_chat_templates/tools.jinja").exists()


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


def test_no_pod_starts_on_a_claim_whose_served_files_have_changed(origin, store, monkeypatch):
    monkeypatch.setattr("textgen_runtime.protocol.weights.CLAIM_MOUNT", origin.parent)
    request = ModelRequest(uri=f"pvc://models/{origin.name}")
    revision = inspect(request).revision
    check = request.model_copy(update={"expected_revision": revision})
    for name, content in UNSERVED.items():
        (origin / name).parent.mkdir(exist_ok=True)
        (origin / name).write_bytes(content)
    assert fetch(request, store, revision=revision).inspection.revision == inspect(check).revision == revision

    (origin / "model.safetensors").write_bytes(b"retrained")

    for step in (lambda: fetch(request, store, revision=revision), lambda: inspect(check)):
        with pytest.raises(WeightsError, match=r"have changed since.*textgen\.dev/restart"):
            step()
    assert fetch(request, store, revision=inspect(request).revision).folder == origin
