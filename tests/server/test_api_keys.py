import itertools
import shutil

import pytest

from tests.support.background import until
from tests.support.front import error_of, request_bytes


class Secret:
    """A folder that changes as the kubelet changes a mounted Secret."""

    def __init__(self, folder):
        self.folder = folder
        self._versions = itertools.count()
        folder.mkdir()

    def write(self, **values):
        data = self.folder / "..data"
        old, new = data.resolve(), self.folder / f"..version{next(self._versions)}"
        new.mkdir()
        for name, value in values.items():
            (new / name).write_text(value)
        (self.folder / "..data_tmp").symlink_to(new.name)
        (self.folder / "..data_tmp").replace(data)
        for link in self.folder.glob("[!.]*"):
            link.unlink()
        for name in values:
            (self.folder / name).symlink_to(f"..data/{name}")
        if old != data:
            shutil.rmtree(old)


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
