from types import SimpleNamespace

import pytest

from tests.support.front import HELLO, error_of, request_bytes
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server import keys

KEY = {"authorization": "Bearer key"}


@pytest.fixture
def secret(tmp_path):
    (folder := tmp_path / "keys").mkdir()
    (folder / "alice").write_text("key")
    return folder


@pytest.mark.parametrize("keyed", [False, True])
def test_a_closed_pod_stays_ready_and_lets_no_one_in(serve, secret, keyed):
    front = serve(keys=secret if keyed else None)
    request = request_bytes({"messages": HELLO}, "authorization: Bearer key")
    kept, slow = front.connect(), front.connect().send(request[:-1])
    assert kept.send(request).reply().status_code == 200

    rejected = front.write_live({"closed": True, "generation": {"defaults": {"maxTokens": 5000}}})
    front.until_status(closed=True, state="Ready", rejectedDigest=rejected)
    for reply in (kept.send(request).reply(), slow.send(request[-1:]).reply(), front.api.get("/v1/models")):
        assert error_of(reply) == (401, "invalid_api_key")
        assert "does not have the service's API keys yet" in reply.text
    assert front.api.get("/health").status_code == 200

    front.until_status(rejectedDigest=front.write_live("{"), closed=True)
    front.until_status(configDigest=front.write_live({}), closed=False)
    assert front.chat(KEY).status_code == 200


def test_status_says_whether_the_secret_gave_a_key(serve, secret):
    assert serve().status()["hasKeys"] is None
    front = serve(keys=secret)
    assert front.status()["hasKeys"] is True
    (secret / "alice").write_text("\n")
    front.until_status(hasKeys=False)


def refuse(known, key):
    with pytest.raises(ApiError):
        known.identify(SimpleNamespace(path="/generate", headers={b"authorization": b"Bearer " + key}))


def test_a_stale_key_counts_three_times_and_no_more(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(keys, "time", clock)
    known, counts = keys.Keys(dict), []
    for now in (100, 101, 104, 105, 119, 120, 121, 10_000):  # noqa: B007 (the clock reads it)
        refuse(known, b"stale")
        counts.append(known.unknown)
    assert counts == [1, 1, 1, 2, 2, 3, 3, 3]


def test_only_keys_that_are_no_longer_sent_are_forgotten(monkeypatch):
    monkeypatch.setattr(keys, "_REMEMBERED_KEYS", 2)
    known = keys.Keys(dict)
    for key in (b"a", b"stale", b"b", b"stale", b"c", b"stale", b"a"):
        refuse(known, key)
    assert known.unknown == 5
