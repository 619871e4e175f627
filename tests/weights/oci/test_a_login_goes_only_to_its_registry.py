"""Where the login for oci:// is found, and to whom it is sent."""

import itertools
import json
import os
import ssl
import sys
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme

from testbed.registry import PASSWORD, USER
from tests.support.oci import basic
from tests.weights.oci.cases import FORMS, MODEL, failure_of, with_a_registry
from textgen_runtime.protocol.weights import ModelRequest, Report, fetch_command, store_folder
from textgen_runtime.weights import fetch, inspect
from textgen_runtime.weights.sources.oci.logins import logins_for

pytestmark = with_a_registry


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
