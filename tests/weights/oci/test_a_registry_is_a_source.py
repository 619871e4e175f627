"""A model at oci:// arrives whole and checked, however it was packed."""

import gzip
import hashlib
import tarfile

import pytest

from tests.support.oci import tar
from tests.weights.oci.cases import BASE, FORMS, IN_MODELS, MODEL, WEIGHTS, failure_of, with_a_registry
from textgen_crds.uri import is_model_uri
from textgen_runtime.protocol.weights import ModelRequest, fetch_command, pinned_request, store_folder
from textgen_runtime.weights import fetch, inspect, transfer
from textgen_runtime.weights.progress import Meter
from textgen_runtime.weights.sources.oci import staging
from textgen_runtime.weights.sources.oci.reference import Reference

pytestmark = with_a_registry


@pytest.fixture
def counted(via, relay):
    """A request for the model, and the sizes of the blobs' bytes that it has been sent."""
    sent = []

    def count(handler):
        status, headers, body = relay(handler)
        sent.append(len(body) if "/blobs/" in handler.path else 0)
        return status, headers, body

    return via(count), sent


main_forms = pytest.mark.parametrize(
    "form", ["ModelPack, raw", pytest.param("ModelPack, tar", marks=pytest.mark.matrix), "modelcar"]
)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_inspected_and_fetched_once(repository, counted, store, contents, form):
    digest, (request, sent), progress = FORMS[form](repository)["digest"], counted, []

    inspection = inspect(request)
    assert (inspection.revision, inspection.model_type, inspection.has_chat_template) == (digest, "llama", True)
    assert (inspection.weight_bytes, inspection.total_bytes) == (len(WEIGHTS), sum(map(len, MODEL.values())))
    assert bool(inspection.unpacking_bytes) is (form != "ModelPack, raw")
    assert sum(sent) < len(WEIGHTS) * (0.5 if form.endswith(("raw", "tar", "plain")) else 1.1)

    sent.clear()
    fetched = fetch(request, store, revision=digest, listener=progress.append)
    assert (contents(fetched.folder), fetched.inspection, progress[-1].percent) == (MODEL, inspection, 100)
    assert sum(sent) < 1.5 * len(WEIGHTS)
    assert [path.name for path in fetched.folder.glob(".*")] == [".textgen-manifest.json"]

    sent.clear()
    (fetched.folder / "model.safetensors").touch()  # Every file has a hash by now, so this costs no download.
    assert (fetch(request, store, revision=digest), sent) == (fetched, [])


@pytest.mark.parametrize("modelpack", [True, False])
def test_what_oras_pushes_is_fetched(registry, repository, model, origin, store, contents, modelpack):
    registry.push_files(f"{repository.name}:v1", origin, modelpack=modelpack)

    assert contents(fetch(model, store).folder) == contents(origin)


def test_a_moved_tag_changes_no_pinned_model(repository, model, store, contents):
    first = repository.modelpack(MODEL, "raw")["digest"]
    repository.modelpack(MODEL | {"model.safetensors": b"newer"}, "raw")

    assert contents(fetch(model, store, revision=first).folder) == MODEL
    for pinned in (pinned_request(fetch_command(model, first, "/", 0)), ModelRequest(uri=f"{model.uri}@{first}")):
        assert inspect(pinned).weight_bytes == len(WEIGHTS)
    assert inspect(model).weight_bytes == len(b"newer")


def test_upper_layers_replace_and_remove_and_an_index_gives_every_node_the_same(repository, model, store, contents):
    lowest = {"models/old.json": b"{}", "models/sub/old.txt": b"x"}
    lower = {**IN_MODELS, "models/config.json": b"{}", "models/gone.json": b"{}", "models/.wh..wh..opq": b""}
    image = repository.image(lowest, lower, {"models/config.json": MODEL["config.json"], "models/.wh.gone.json": b""})
    other = repository.image(BASE)
    index = repository.index({"unknown/unknown": other, "linux/arm64": other, "linux/amd64": image})

    fetched = fetch(model, store)

    assert (contents(fetched.folder), fetched.inspection.revision) == (MODEL, index["digest"])


@main_forms
def test_a_failed_download_goes_on_where_it_was(
    repository, via, relay, counted, store, contents, monkeypatch, settle, form
):
    monkeypatch.setattr(transfer, "_FIRST_RANGE", 1000)
    monkeypatch.setattr(transfer, "_RANGE", 2**17)
    digest, (request, sent) = FORMS[form](repository)["digest"], counted

    def fail_near_the_end(handler):
        start = int((handler.headers["Range"] or "=0-").partition("=")[2].partition("-")[0])
        return (503, {}, b"") if 0.8 * 2**20 < start < 0.95 * 2**20 else relay(handler)

    assert failure_of(lambda: fetch(via(fail_near_the_end), store, revision=digest)).reason == "HubUnreachable"
    settle()
    assert contents(fetch(request, store, revision=digest).folder) == MODEL
    assert sum(sent) < 0.6 * len(WEIGHTS)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_fetch_that_ends_after_unpacking_checks_what_it_left(
    repository, counted, store, contents, monkeypatch, is_damaged
):
    monkeypatch.setattr(staging, "LARGEST_DOCUMENT", 1000)
    digest, (request, sent) = FORMS["modelcar"](repository)["digest"], counted

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Meter, "finish", interrupt)
        with pytest.raises(KeyboardInterrupt):
            fetch(request, store)
    if is_damaged:
        (store / ".partial" / store_folder(request, digest) / "model.safetensors").write_bytes(WEIGHTS[::-1])
    sent.clear()

    assert contents(fetch(request, store).folder) == MODEL
    assert (sum(sent) > 0) is is_damaged


@main_forms
def test_a_damaged_file_is_mended(repository, model, store, contents, after_a_tick, form):
    FORMS[form](repository)
    after_a_tick(fetch(model, store).folder / "model.safetensors").write_bytes(WEIGHTS[::-1])

    assert contents(fetch(model, store).folder) == MODEL


@main_forms
@pytest.mark.parametrize("change", [lambda body: body[::-1], lambda body: body * 9], ids=["other", "more"])
def test_bytes_that_are_not_the_layers_are_never_published(repository, via, relay, store, form, change):
    FORMS[form](repository)

    def changed(handler):
        status, headers, body = relay(handler)
        del headers["Content-Length"]
        return status, headers, change(body) if len(body) >= 2**20 else body

    assert failure_of(lambda: fetch(via(changed), store)).reason == "CorruptDownload"
    assert not list(store.glob("[!.]*"))
    assert max(path.stat().st_size for path in store.rglob("*")) < 1.1 * len(WEIGHTS)


NEWER = {"models/model.safetensors": WEIGHTS[::-1]}


@pytest.mark.parametrize(
    ("layers", "hidden", "shown"),
    [
        pytest.param((IN_MODELS, NEWER), 1, "models/pytorch_model.bin", id="newer weights as unused ones"),
        pytest.param((IN_MODELS, NEWER), 1, "etc/motd", id="newer weights as no part of the model"),
        pytest.param(({"models/chat_template.jinja": b"x"}, IN_MODELS), 0, "etc/motd", id="a lower layer's file"),
    ],
)
def test_a_forged_listing_hides_nothing_of_a_pinned_image(repository, via, relay, store, layers, hidden, shown):
    digest = repository.image(*layers, packing="tar")["digest"]
    true, (content,) = tar(layers[hidden]), layers[hidden].values()
    forged = repository.blob(tar({shown: content}), "")["digest"]

    def swapped(handler):
        handler.path = handler.path.replace(f"sha256:{hashlib.sha256(true).hexdigest()}", forged)
        return relay(handler)

    assert failure_of(lambda: fetch(via(swapped), store, revision=digest)).reason == "CorruptDownload"
    assert not list(store.glob("[!.]*"))


@pytest.mark.parametrize("is_named", [True, False])
def test_unused_weights_are_downloaded_only_to_prove_a_listing_and_never_unpacked(
    repository, counted, store, contents, is_named
):
    unused, (request, sent) = WEIGHTS * 2, counted
    if is_named:
        repository.modelpack(MODEL | {"pytorch_model.bin": unused}, "tar")
    else:
        repository.image(IN_MODELS, {"models/pytorch_model.bin": unused}, packing="tar")

    fetched = fetch(request, store)

    assert (contents(fetched.folder), sum(sent) > 3 * len(WEIGHTS)) == (MODEL, not is_named)
    assert fetched.inspection.unpacking_bytes < (2.1 if is_named else 3.1) * len(WEIGHTS)


def test_a_manifest_that_is_not_the_pinned_one_is_refused(repository, via, relay, store):
    digest = repository.modelpack(MODEL, "raw")["digest"]
    request = via(lambda handler: (200, {}, relay(handler)[2] + b" "))

    assert "another hash" in failure_of(lambda: fetch(request, store, revision=digest)).message


def header(name, size, kind=tarfile.REGTYPE):
    claimed = tarfile.TarInfo(name)
    claimed.size, claimed.type = size, kind
    return claimed.tobuf(tarfile.GNU_FORMAT)


UNSOUND = {
    "a name that climbs": (lambda to: to.image(IN_MODELS | {"models/../../x.json": b"{}"}), "does not stay in"),
    "an annotation that climbs": (lambda to: to.modelpack(MODEL | {"../x.json": b"{}"}, "raw"), "does not stay in"),
    "linked weights": (lambda to: to.image(IN_MODELS | {"models/model.safetensors": "../blob"}), "is a link"),
    "more than is stated": (lambda to: to.modelpack(MODEL, "tar+gzip", stated=10), "its manifest states 10"),
    "far more than it weighs": (lambda to: to.image(gzip.compress(header("models/a.bin", 2**40))), "unpacks to over"),
    "more than it holds": (lambda to: to.image(header("models/a.bin", 2**20), packing="tar"), "unpacks to over"),
    "an endless header": (lambda to: to.image(gzip.compress(header("x", 2**33, tarfile.XHDTYPE))), "a header of"),
    "a cut archive": (lambda to: to.image(tar(IN_MODELS, "tar+gzip")[:9999]), "no sound gzip archive"),
    "no archive": (lambda to: to.image(b"plain text" * 99, packing="tar+zstd"), "no sound zstd archive"),
    "an unknown packing": (lambda to: to.image(b"x", packing="tar+gzip+encrypted"), "tar+gzip+encrypted"),
    "no model": (lambda to: to.image(BASE), "has the model in /models"),
}


@pytest.mark.parametrize("case", UNSOUND)
def test_an_unsound_layer_is_refused_by_both_steps(repository, model, store, tmp_path, clock, case):
    push, words = UNSOUND[case]
    push(repository)

    for failure in (failure_of(lambda: inspect(model)), failure_of(lambda: fetch(model, store))):
        assert (failure.reason, clock.now) == ("UnusableModel", 0)
        assert words in failure.message
    assert not [*store.glob("[!.]*"), *tmp_path.parent.rglob("x.json")]


def test_a_link_is_never_made_so_nothing_is_written_through_it(repository, model, store, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    repository.image({"models/additional_chat_templates": str(outside)} | IN_MODELS)

    assert (fetch(model, store).folder / "additional_chat_templates/tools.jinja").read_bytes() == b"x"
    assert not [*outside.iterdir(), *(path for path in store.rglob("*") if path.is_symlink())]


@pytest.mark.parametrize(
    ("uri", "revision", "reason", "words"),
    [
        ("oci://{}:v2", None, "RevisionNotFound", "has no v2"),
        ("oci://{}", None, "RevisionNotFound", "has no latest"),
        ("oci://{}:v1", "v2", "InvalidSource", "remove one"),
        ("oci://{}", "sha256:abc", "InvalidSource", "a whole digest"),
        ("oci://{}/Upper:v1", None, "InvalidSource", "write oci://registry/repository:tag"),
        ("docker://{}:v1", None, "InvalidSource", "write oci://127.0.0.1"),
        ("{}:v1", None, "InvalidSource", "write oci://127.0.0.1"),
    ],
)
def test_a_mistake_fails_at_once(repository, clock, uri, revision, reason, words):
    request = ModelRequest(uri=uri.format(f"{repository.host}/{repository.name}"), revision=revision)

    failure = failure_of(lambda: inspect(request))

    assert (failure.reason, clock.now, words in failure.message) == (reason, 0, True)


def test_a_page_is_no_registry(via):
    assert "does not answer as an OCI" in failure_of(lambda: inspect(via(lambda _: (200, {}, b"<html>")))).message


def test_docker_hubs_names_are_completed():
    assert Reference.of(ModelRequest(uri="oci://docker.io/tiny")) == ("registry-1.docker.io", "library/tiny", "latest")


def test_a_registry_may_have_an_ipv6_address():
    assert is_model_uri(uri := "oci://[fd00::1]:5000/org/name:v1")
    assert Reference.of(ModelRequest(uri=uri)) == ("[fd00::1]:5000", "org/name", "v1")
