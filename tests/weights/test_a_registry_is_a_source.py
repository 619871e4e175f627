"""oci://, against a real registry that wants a login. Faults and token servers are put in front of it."""

import gzip
import hashlib
import http.client
import itertools
import json
import os
import random
import shutil
import ssl
import sys
import tarfile
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme

from testbed import programs
from testbed.registry import PASSWORD, USER, Registry
from tests.support.oci import Repository, basic, tar
from textgen_crds.uri import is_model_uri
from textgen_runtime.protocol.weights import ModelRequest, Report, fetch_command, pinned_request, store_folder
from textgen_runtime.weights import WeightsError, fetch, inspect, transfer
from textgen_runtime.weights.progress import Meter
from textgen_runtime.weights.sources.oci import staging
from textgen_runtime.weights.sources.oci.logins import logins_for
from textgen_runtime.weights.sources.oci.reference import Reference

pytestmark = [
    pytest.mark.skipif(not shutil.which("apt-get"), reason="the registry is Debian's or Ubuntu's package"),
    pytest.mark.timeout(600),  # The first test may install the registry.
]

WEIGHTS = random.Random(3).randbytes(2**20)
MODEL = {
    "model.safetensors": WEIGHTS,
    "config.json": b'{"model_type": "llama"}',
    "tokenizer_config.json": b'{"chat_template": "x"}',
    "additional_chat_templates/tools.jinja": b"x",
    "empty.txt": b"",
}
IN_MODELS = {f"models/{name}": content for name, content in MODEL.items()}
BASE = {"bin/sh": "busybox", "bin/busybox": b"\x7fELF", "etc/config.json": b"[]"}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    programs.oras()  # Its install needs the proxy and the authorities, which each test here is stripped of.
    with Registry(tmp_path_factory.mktemp("registry"), private=True) as registry:
        yield registry


@pytest.fixture
def repository(registry):
    return Repository(registry, f"org/model-{next(_numbers)}")


@pytest.fixture(autouse=True)
def log_in(registry, tmp_path, monkeypatch):
    def log_in(config):
        (tmp_path / "docker/config.json").write_text(json.dumps(config))

    (tmp_path / "docker").mkdir()
    monkeypatch.delenv("REGISTRY_AUTH_FILE", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    log_in(json.loads(registry.docker_config))
    return log_in


@pytest.fixture
def model(repository):
    return ModelRequest(uri=f"oci://{repository.host}/{repository.name}:v1")


@pytest.fixture
def relay(registry):
    """Answers as the registry does to someone who has logged in."""

    def relay(handler):
        connection = http.client.HTTPConnection(registry.host)
        connection.request(
            handler.command, handler.path, headers={**handler.headers, "Authorization": f"Basic {basic()}"}
        )
        response = connection.getresponse()
        return response.status, dict(response.getheaders()), response.read()

    return relay


@pytest.fixture
def via(model, server):
    return lambda answer, tls=None: model.model_copy(
        update={"endpoint": f"{'https' if tls else 'http'}://127.0.0.1:{server(answer, tls)}"}
    )


@pytest.fixture
def counted(via, relay):
    """A request for the model, and the sizes of the blobs' bytes that it has been sent."""
    sent = []

    def count(handler):
        status, headers, body = relay(handler)
        sent.append(len(body) if "/blobs/" in handler.path else 0)
        return status, headers, body

    return via(count), sent


def failure_of(step):
    with pytest.raises(WeightsError) as raised:
        step()
    assert PASSWORD not in str(raised.value)
    assert basic() not in str(raised.value)
    return raised.value.failure


FORMS = {
    "ModelPack, raw": lambda to: to.modelpack(MODEL | {"README.md": b"#"}, "raw"),
    "ModelPack, tar": lambda to: to.modelpack(MODEL, "tar"),
    "ModelPack, zstd": lambda to: to.modelpack(MODEL, "tar+zstd"),
    "modelcar": lambda to: to.image(BASE, IN_MODELS | {"models/README.md": b"#"}),
    "modelcar, plain": lambda to: to.image(
        BASE, {f"./{name}": data for name, data in IN_MODELS.items()}, packing="tar"
    ),
    "modelcar, in a folder": lambda to: to.image({f"/models/tiny/{name}": data for name, data in MODEL.items()}),
}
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
def test_a_failed_download_goes_on_where_it_was(repository, via, relay, counted, store, contents, monkeypatch, form):
    monkeypatch.setattr(transfer, "_FIRST_RANGE", 1000)
    monkeypatch.setattr(transfer, "_RANGE", 2**17)
    digest, (request, sent) = FORMS[form](repository)["digest"], counted

    def fail_near_the_end(handler):
        start = int((handler.headers["Range"] or "=0-").partition("=")[2].partition("-")[0])
        return (503, {}, b"") if 0.8 * 2**20 < start < 0.95 * 2**20 else relay(handler)

    assert failure_of(lambda: fetch(via(fail_near_the_end), store, revision=digest)).reason == "HubUnreachable"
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
def test_a_damaged_file_is_mended(repository, model, store, contents, form):
    FORMS[form](repository)
    (fetch(model, store).folder / "model.safetensors").write_bytes(WEIGHTS[::-1])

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


def test_a_missing_wrong_or_malformed_login_is_named(repository, model, log_in, clock):
    for entry, words in (
        (None, "there is none for it"),
        (basic(password="x"), "refuses the login"),
        ("@a", "no Docker"),
    ):
        log_in({"auths": {repository.host: {"auth": entry}}})
        failure = failure_of(lambda: inspect(model))
        assert (failure.reason, clock.now, words in failure.message) == ("BadCredentials", 0, True)


def test_a_pod_tries_each_pull_secret(repository, model, log_in, step, store, contents, tmp_path, monkeypatch):
    digest = FORMS["modelcar"](repository)["digest"]
    log_in({})
    (secrets := tmp_path / "secrets").mkdir()
    (secrets / "00-stale.json").write_text(json.dumps({"auths": {repository.host: {"auth": basic(password="old")}}}))
    (secrets / "01-dockercfg.json").write_text(json.dumps({repository.host: {"username": USER, "password": PASSWORD}}))
    monkeypatch.setenv("TEXTGEN_PULL_SECRETS", str(secrets))

    process = step(fetch_command(model, digest, str(store), 0))

    assert PASSWORD not in process.communicate()[1]
    assert Report.decode(process.report.read_bytes()).inspection.revision == digest
    assert contents(store / store_folder(model, digest)) == MODEL


@pytest.mark.parametrize(
    ("key", "endpoint", "is_sent"),
    [
        ("reg.example", "https://reg.example", True),
        ("https://reg.example/v2/", "https://reg.example", True),
        ("*.example", "https://reg.example", True),
        ("reg.example/org", "https://reg.example", True),
        ("https://index.docker.io/v1/", "https://registry-1.docker.io", True),
        ("reg.example/or", "https://reg.example", False),
        ("reg.example", "https://reg.example:5000", False),
        ("reg.example", "https://reg.example.other.example", False),
        ("reg.example", "http://reg.example", False),
        ("localhost", "http://localhost", True),
        ("localhost.example", "http://localhost.example", False),
        ("127.0.0.1.example", "http://127.0.0.1.example", False),
    ],
)
def test_a_saved_login_is_only_for_its_own_registry_over_tls(log_in, key, endpoint, is_sent):
    log_in({"auths": {key: {"auth": basic()}}})

    assert bool(logins_for(endpoint, "org/tiny")) is is_sent


@pytest.mark.parametrize(("bypass", "is_sent"), [("", False), ("127.0.0.1", True)])
def test_a_saved_login_for_loopback_goes_to_no_proxy_in_the_clear(log_in, monkeypatch, bypass, is_sent):
    log_in({"auths": {"127.0.0.1:5000": {"auth": basic()}}})
    monkeypatch.setenv("http_proxy", "http://proxy.example:3128")
    monkeypatch.setenv("no_proxy", bypass)

    assert bool(logins_for("http://127.0.0.1:5000", "org/tiny")) is is_sent


def test_a_manifests_endpoint_gets_no_login_of_the_uris_registry(via):
    seen = []
    request = via(
        lambda handler: seen.append(handler.headers["Authorization"]) or (401, {"WWW-Authenticate": "Basic"}, b"")
    )

    assert (failure_of(lambda: inspect(request)).reason, seen) == ("BadCredentials", [None])


def test_a_credential_helper_is_asked(repository, model, log_in, tmp_path, monkeypatch):
    digest = repository.modelpack(MODEL, "raw")["digest"]
    (helper := tmp_path / "docker-credential-test").write_text(
        f"#!{sys.executable}\nassert input() == {repository.host!r}\n"
        f"print({json.dumps({'Username': USER, 'Secret': PASSWORD})!r})"
    )
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    log_in({"auths": {repository.host: {}}, "credsStore": "test"})

    assert inspect(model).revision == digest


@pytest.mark.parametrize(
    "entry", [{}, {"auth": basic()}, {"identitytoken": "refresh-me"}], ids=["none", "basic", "OAuth"]
)
def test_tokens_are_got_and_renewed_and_stay_away_from_the_storage(
    repository, server, via, relay, log_in, store, contents, entry
):
    repository.modelpack(MODEL, "raw")
    granted, at_storage, uses = [], set(), itertools.count()

    def grant(handler):
        form = handler.rfile.read(int(handler.headers["Content-Length"] or 0)).decode()
        fields = parse_qs(form or urlsplit(handler.path).query)
        granted.append(
            (*fields["scope"], *fields["service"], handler.headers["Authorization"], fields.get("refresh_token"))
        )
        return 200, {}, json.dumps({"access_token" if form else "token": f"t{len(granted)}"}).encode()

    realm = f'Bearer realm="http://127.0.0.1:{server(grant)}/token",service="the registry"'
    storage = server(lambda handler: at_storage.add(handler.headers["Authorization"]) or relay(handler))

    def guarded(handler):
        token = handler.headers["Authorization"]
        if not token or (token == "Bearer t1" and next(uses) > 1):
            return 401, {"WWW-Authenticate": realm}, b""
        return (
            (307, {"Location": f"http://127.0.0.1:{storage}{handler.path}"}, b"")
            if "/blobs/" in handler.path
            else relay(handler)
        )

    request = via(guarded)
    log_in({"auths": {request.endpoint: entry}})

    assert contents(fetch(request, store).folder) == MODEL
    login = (f"Basic {basic()}" if "auth" in entry else None, ["refresh-me"] if "identitytoken" in entry else None)
    assert granted[:2] == [(f"repository:{repository.name}:pull", "the registry", *login)] * 2
    assert at_storage == {None}


def test_tls_is_checked_and_never_left_for_a_token(repository, server, relay, tmp_path, monkeypatch):
    digest = repository.modelpack(MODEL, "raw")["digest"]
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    asked = []
    plain = f'Bearer realm="http://127.0.0.1:{server(lambda handler: asked.append(handler) or (404, {}, b""))}"'
    sound, downgrading = (
        ModelRequest(uri=f"oci://127.0.0.1:{server(answer, tls)}/{repository.name}:v1")
        for answer in (relay, lambda _: (401, {"WWW-Authenticate": plain}, b""))
    )
    assert failure_of(lambda: inspect(sound)).reason == "UntrustedCertificate"

    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    monkeypatch.setenv("TEXTGEN_CA_BUNDLE", str(tmp_path / "ca.crt"))
    assert inspect(sound).revision == digest
    assert ("without TLS" in failure_of(lambda: inspect(downgrading)).message, asked) == (True, [])
