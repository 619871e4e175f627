import errno
from pathlib import Path
from unittest import mock

import pytest

from tests.support.background import until
from tests.support.front import HELLO, error_of, events, request_bytes
from tests.support.script import Gate, Say
from tests.support.secret import Secret


@pytest.fixture
def secret(tmp_path):
    secret = Secret(tmp_path / "keys")
    secret.write(alice="key-a\n", bob="key-b")
    return secret


@pytest.fixture
def front(serve, secret):
    return serve(keys=secret.folder)


def admits(front, key):
    return front.api.get("/v1/models", headers={"authorization": f"Bearer {key}"}).is_success


def test_each_value_is_a_key_and_nothing_else_is(engine, front):
    for given in ("Bearer key-a", "bearer key-b"):
        assert front.chat({"authorization": given}).status_code == 200
    for given in (None, "Bearer", "Bearer key-", "Bearer key-ab", "Bearer alice", "Basic key-a", "key-a"):
        reply = front.chat(given and {"authorization": given})
        assert (error_of(reply), reply.headers["www-authenticate"]) == ((401, "invalid_api_key"), "Bearer")
    assert len(engine.requests) == 2
    assert front.status()["unknownKeys"] == 3


def test_only_health_is_open(front):
    paths = front.api.get("/openapi.json", headers={"authorization": "Bearer key-a"}).json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    routes += [("get", "/openapi.json"), ("get", "/nowhere")]
    assert [path for method, path in routes if front.api.request(method, path).status_code != 401] == ["/health"]


def test_a_stranger_is_refused_before_the_body_is_read(front):
    assert front.connect().send(request_bytes(b" " * 1000)[:-1000]).reply().status_code == 401


def test_a_passing_fault_in_reading_the_secret_revokes_nothing(front, monkeypatch):
    monkeypatch.setattr(Path, "iterdir", failing := mock.Mock(side_effect=OSError(errno.EMFILE, "Too many open files")))
    until(lambda: failing.call_count > 3)
    assert admits(front, "key-a")


def test_rotation_never_refuses_a_key_that_stays(front, secret):
    for number in range(10):
        secret.write(bob="key-b", **{f"new{number}": f"key-{number}"})
        while not admits(front, f"key-{number}"):
            assert admits(front, "key-b")
    assert not admits(front, "key-a")
    assert not admits(front, "key-8")


@pytest.mark.parametrize(
    "lose",
    [Secret.write, lambda secret: secret.write(alice="\n"), lambda secret: secret.folder.rename(f"{secret.folder}.x")],
    ids=["no value", "a blank value", "no folder"],
)
def test_with_no_keys_no_one_gets_in(front, secret, lose):
    lose(secret)
    until(lambda: not admits(front, "key-a"))
    assert front.chat().status_code == front.chat({"authorization": "Bearer"}).status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"x-api-key": "key-a"}, 200),
        ({"x-api-key": "key-a", "authorization": "Bearer unused"}, 200),
        ({"x-api-key": "unused", "authorization": "Bearer key-a"}, 200),
        ({"x-api-key": "Bearer key-a"}, 401),
        ({"x-api-key": ""}, 401),
    ],
)
def test_the_key_may_come_in_either_header(front, headers, status):
    assert front.chat(headers).status_code == status


@pytest.mark.parametrize("left", [{}, {"alice": "key-c"}], ids=["removed", "replaced"])
def test_a_revoked_key_loses_its_open_requests_and_status_confirms_it(engine, serve, secret, left):
    def begin(key, **fields):
        return front.connect().send(request_bytes({"messages": HELLO, **fields}, f"x-api-key: {key}"))

    front, gate = serve(keys=secret.folder, live={"limits": {"maxConcurrency": 3}}), Gate()
    engine.default = lambda body: Say("Hel", gate, "lo")
    stream, other, whole = begin("key-a", stream=True).head(), begin("key-b", stream=True).head(), begin("key-a")
    queued = begin("key-a")
    request = request_bytes({"messages": HELLO}, "x-api-key: key-a")
    uploading = front.connect().send(request[:-1])
    before = front.until_status(inFlight=3, queued=1, keyNames=["alice", "bob"])

    secret.write(bob="key-b", **left)
    assert events(stream.read())[-1]["error"]["message"] == "the API key has been revoked"
    for client in (whole, queued, uploading.send(request[-1:])):
        assert error_of(client.reply()) == (401, "invalid_api_key")
    after = front.until_status(inFlight=1, queued=0, keyNames=sorted(["bob", *left]))
    assert after["keysChangedAt"] > before["keysChangedAt"]
    until(lambda: gate.waiting == 1)
    gate.open()
    assert events(other.read())[-1] == "[DONE]"
