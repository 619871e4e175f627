import socket

import pytest

from tests.support.sources import every_source
from textgen_runtime.protocol.weights import ModelRequest
from textgen_runtime.weights import WeightsError, fetch, inspect
from textgen_runtime.weights.sources import network

SECRET = "hf_sesame1234"

first_requests = pytest.mark.parametrize(
    ("scheme", "revision"), [("hf", None), ("hf", "0" * 40), ("modelscope", None), ("s3", None)]
)


def failure_of(request, **changes):
    with pytest.raises(WeightsError) as raised:
        inspect(request.model_copy(update=changes))
    assert SECRET not in raised.value.failure.message
    return raised.value.failure


@pytest.mark.parametrize(
    ("changes", "reason", "words"),
    [
        ({"uri": "hf://org/absent"}, "ModelNotFound", "hf://org/absent: no such model"),
        ({"uri": "hf://org/absent", "revision": "v2"}, "ModelNotFound", "hf://org/absent: no such model"),
        ({"revision": "v2"}, "RevisionNotFound", "hf://org/tiny: there is no revision 'v2'"),
        ({"revision": "0" * 40}, "RevisionNotFound", "model.revision"),
        ({"uri": "org/tiny"}, "InvalidSource", "write hf://org/tiny"),
        ({"uri": "https://huggingface.co/org/tiny/tree/main"}, "InvalidSource", "write hf://org/tiny"),
        ({"uri": "/models/tiny"}, "InvalidSource", "write file:///models/tiny"),
        ({"uri": "ftp://host/tiny"}, "InvalidSource", "pvc://claim/path or file:///path"),
        ({"uri": "hf://org/tiny@v2"}, "InvalidSource", "model.revision"),
        ({"uri": "hf://org/../tiny"}, "InvalidSource", "write hf://org/name"),
        ({"uri": f"hf://me:{SECRET}@org/tiny"}, "InvalidSource", "write hf://org/name"),
        ({"uri": "file://models/tiny", "endpoint": None}, "InvalidSource", "the folder's whole path"),
        ({"uri": "file:///absent/tiny", "endpoint": None}, "ModelNotFound", "file:///absent/tiny: there is no such"),
        ({"uri": "file:///absent/tiny", "revision": "v2"}, "InvalidSource", "remove model.revision"),
        ({"endpoint": f"me:{SECRET}@127.0.0.1"}, "InvalidSource", "the endpoint '127.0.0.1' is not valid"),
        ({"endpoint": f"http://me:/{SECRET}@127.0.0.1"}, "InvalidSource", "URL-encoded"),
    ],
)
def test_a_mistake_fails_at_once(model, clock, changes, reason, words):
    failure = failure_of(model, **changes)

    assert (failure.reason, failure.permanent, clock.now) == (reason, True, 0)
    assert words in failure.message


@pytest.mark.parametrize(
    ("scheme", "changes", "reason", "words"),
    [
        ("modelscope", {"uri": "modelscope://org/absent", "revision": "v2"}, "ModelNotFound", "no such model"),
        ("modelscope", {"revision": "main"}, "RevisionNotFound", "such as master"),
        ("s3", {"uri": "s3://absent/tiny"}, "ModelNotFound", "NoSuchBucket"),
        ("s3", {"uri": "s3://org/tin"}, "ModelNotFound", "name the prefix"),
        ("s3", {"uri": "s3://org"}, "UnusableModel", "its model is in a subfolder"),
        ("s3", {"revision": "main"}, "InvalidSource", "remove model.revision"),
        ("hf", {"uri": "pvc://models/../etc"}, "InvalidSource", "write pvc://claim/path"),
    ],
)
def test_so_does_a_mistake_at_another_source(model, clock, changes, reason, words):
    failure = failure_of(model, **changes)

    assert (failure.reason, failure.permanent, clock.now) == (reason, True, 0)
    assert words in failure.message


def test_a_gated_model_needs_a_token_with_access(publish, store, monkeypatch, clock):
    request = publish(token="hf_theright1")
    assert "gated and no token was given" in failure_of(request).message

    monkeypatch.setenv("HF_TOKEN", SECRET)
    failure = failure_of(request)
    assert (failure.reason, failure.permanent, clock.now) == ("ModelGated", True, 0)
    assert "account has no access" in failure.message

    monkeypatch.setenv("HF_TOKEN", "hf_theright1\n")  # as `echo | base64` leaves it in a Secret
    assert (fetch(request, store).folder / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ((401, {"X-Error-Message": f"Invalid token {SECRET}"}, b""), "BadCredentials"),
        ((403, {}, b""), "BadCredentials"),
        ((402, {}, b""), "PaymentRequired"),
        ((407, {}, b""), "BadCredentials"),
        ((404, {}, b""), "ModelNotFound"),
        ((200, {}, b"<html>Sign in</html>"), "InvalidSource"),
    ],
)
@every_source
def test_a_refusal_is_not_retried(via, monkeypatch, clock, answer, reason):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    monkeypatch.setenv("MODELSCOPE_API_TOKEN", SECRET)

    failure = failure_of(via(lambda _: answer))

    assert (failure.reason, failure.permanent, clock.now) == (reason, True, 0)


@pytest.mark.parametrize("scheme", ["hf", "modelscope"])
@pytest.mark.parametrize(("status", "reason"), [(403, "StorageRefused"), (404, "UnusableModel")])
def test_the_storages_refusal_blames_neither_the_token_nor_the_name(model, store, server, via, relay, status, reason):
    storage = f"127.0.0.1:{server(lambda _: (status, {}, b''))}"
    redirect = (302, {"Location": f"http://{storage}/blob?signature={SECRET}"}, b"")

    with pytest.raises(WeightsError, match=storage) as raised:
        fetch(via(lambda handler: redirect if "safetensors" in handler.path else relay(handler)), store)

    assert raised.value.failure.reason == reason
    assert not any(word in str(raised.value) for word in ("TOKEN", SECRET, "model.uri"))


def test_a_commit_that_is_no_commit_is_refused(via):
    assert failure_of(via(lambda _: (200, {}, b'{"id": "org/tiny", "sha": "../main"}'))).reason == "InvalidSource"


def test_a_mirrors_bare_404_for_a_revision_does_not_blame_the_model(model, server):
    port = server(lambda handler: (404, {}, b"") if "/revision/" in handler.path else (200, {}, b'{"id": "org/tiny"}'))

    assert failure_of(model, endpoint=f"http://127.0.0.1:{port}", revision="v2").reason == "RevisionNotFound"


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("HF_TOKEN", f"Bearer {SECRET}", "HF_TOKEN holds a space"),
        ("HTTP_PROXY", f"ftp://me:{SECRET}@127.0.0.1", "proxy setting is not valid"),
        ("TEXTGEN_CA_BUNDLE", __file__, "must hold PEM certificates"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "long", "HF_HUB_DOWNLOAD_TIMEOUT is 'long'"),
        ("TEXTGEN_RETRY_SECONDS", "soon", "TEXTGEN_RETRY_SECONDS is 'soon'"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_setting_is_named(model, monkeypatch, variable, value, words):
    monkeypatch.setenv(variable, value)

    assert words in failure_of(model).message


@first_requests
def test_a_hub_that_is_down_is_retried_with_backoff_and_reported_within_half_a_minute(hub, model, clock, revision):
    hub.outage = 503

    failure = failure_of(model, revision=revision)

    assert (failure.reason, failure.permanent) == ("HubUnreachable", False)
    assert 10 < clock.now < 30
    assert 5 < len(hub.requests) < 15


@every_source
def test_an_unreachable_hub_is_named_without_its_password(model, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        failure = failure_of(model, endpoint=f"http://me:{SECRET}@{host}")

    assert failure.message.startswith(f"{model.uri}: cannot reach {host}")
    assert "Trying again" in caplog.text
    assert SECRET not in caplog.text


def test_a_dead_proxy_is_pointed_at(model, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTP_PROXY", f"http://me:{SECRET}@127.0.0.1:{closed.getsockname()[1]}")

        assert "check the proxy that HTTP_PROXY names" in failure_of(model).message


@pytest.mark.parametrize("login", ["", f"me:{SECRET}@"])
def test_an_image_that_is_pinned_by_its_digest_keeps_its_name_in_an_error(via, login):
    image = f"registry.example/org/tiny@sha256:{'0' * 64}"

    failure = failure_of(via(lambda _: (404, {}, b"")), uri=f"oci://{login}{image}")

    assert failure.message.startswith(f"oci://{image}: ")


def test_a_mirrors_password_is_left_out_of_a_refusal(hub, model):
    failure = failure_of(model, uri="hf://org/absent", endpoint=hub.endpoint.replace("//", f"//me:{SECRET}@"))

    assert f"no such model at {hub.endpoint}" in failure.message


@first_requests
def test_a_hub_that_accepts_and_never_answers_times_out(scheme, monkeypatch, revision):
    monkeypatch.setattr(network, "ANSWER_SECONDS", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        failure = failure_of(ModelRequest(uri=f"{scheme}://org/tiny", endpoint=endpoint, revision=revision))

    assert failure.reason == "HubUnreachable"


def test_the_hubs_own_timeouts_are_honoured(hub, model, store, monkeypatch, clock):
    monkeypatch.setattr(network, "ANSWER_SECONDS", 1e-9)
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "86400")
    (fetch(model, store).folder / "model.safetensors").unlink()
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    monkeypatch.setattr(clock, "sleep", lambda _: setattr(clock, "now", clock.now + 60))
    hub.flow.hold()

    with pytest.raises(WeightsError, match=r"came for 1 s.*raise HF_HUB_DOWNLOAD_TIMEOUT"):
        fetch(model, store)
