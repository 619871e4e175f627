"""What lies between the pod and a model's source may be broken, or another's."""

import hashlib
import json
from datetime import UTC, datetime

import pytest

from testbed.hub import Hub
from tests.support.oci import basic, tar
from textgen_runtime.protocol.weights import ModelRequest
from textgen_runtime.weights import WeightsError, fetch, inspect
from textgen_runtime.weights.sources.s3_client import Bucket, S3Object, Write

OLD = tar(
    {
        "models/config.json": b'{"model_type": "llama"}',
        "models/tokenizer.json": b"{}",
        "models/model.safetensors": b"old",
    }
)
NEW = tar({"models/README.md": b"#", "models/model.safetensors": b"new"})
SECOND_HEADER = 1024


def image(*layers):
    def described(data, kind):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(data)}

    config, layers = described(b"{}", "config.v1+json"), [described(each, "layer.v1.tar") for each in layers]
    return json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode()


def registry_at(port):
    return ModelRequest(uri=f"oci://127.0.0.1:{port}/org/model:v1", endpoint=f"http://127.0.0.1:{port}")


@pytest.fixture(autouse=True)
def logins(tmp_path, monkeypatch):
    (file := tmp_path / "auth.json").write_text("{}")
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(file))
    return file


@pytest.mark.parametrize(
    "sent",
    [NEW[:SECOND_HEADER] + b"?" + NEW[SECOND_HEADER + 1 :], NEW[:SECOND_HEADER].ljust(len(NEW), b"\0")],
    ids=["a damaged header", "an early end"],
)
def test_a_damaged_upper_layer_never_lets_the_lower_ones_weights_through(server, store, sent):
    blobs = {hashlib.sha256(OLD).hexdigest(): OLD, hashlib.sha256(NEW).hexdigest(): sent}
    request = registry_at(server(lambda asked: (200, {}, blobs.get(asked.path[-64:]) or image(OLD, NEW))))
    with pytest.raises(WeightsError) as refused:
        fetch(request, store)
    assert refused.value.reason == "CorruptDownload"
    blobs[hashlib.sha256(NEW).hexdigest()] = NEW
    assert (fetch(request, store).folder / "model.safetensors").read_bytes() == b"new"


@pytest.mark.parametrize("route", ["manifests", "blobs"])
def test_the_target_of_a_redirect_does_not_choose_who_gets_the_login(server, logins, route):
    seen = []
    realm = server(lambda asked: seen.append(asked.headers) or (401, {}, b""))
    challenge = {"WWW-Authenticate": f'Bearer realm="http://127.0.0.1:{realm}/token"', "X-Error-Code": "Denied"}
    away = {"Location": f"http://127.0.0.1:{server(lambda asked: (401, challenge, b''))}/"}
    port = server(lambda asked: (307, away, b"") if route in asked.path else (200, {}, image(OLD)))
    logins.write_text(json.dumps({"auths": {f"127.0.0.1:{port}": {"auth": basic()}}}))
    with pytest.raises(WeightsError, match="redirects to"):
        inspect(registry_at(port))
    assert seen == []


def test_a_buckets_checkpoints_do_not_slow_the_search_for_a_lost_revision(monkeypatch):
    index, reads = b'{"weight_map": {"a": "shard.safetensors"}}', []
    names = ["config.json", "model.safetensors.index.json", "shard.safetensors"]
    objects = [S3Object(f"tiny/{name}", len(index), "e") for name in names + [f"step-{n}/a.bin" for n in range(400)]]
    writes = [Write(each.key, datetime.fromtimestamp(at, UTC), True, each) for at, each in enumerate(objects)]
    monkeypatch.setattr(Bucket, "objects", lambda *_: iter(objects))
    monkeypatch.setattr(Bucket, "writes", lambda *_: iter(writes))
    monkeypatch.setattr(Bucket, "read", lambda *_: (each for each in [reads.append(1) or index]))
    with pytest.raises(WeightsError, match="have changed"):
        inspect(ModelRequest(uri="s3://org/tiny", endpoint="http://127.0.0.1:1", revision=f"files-{'0' * 24}"))
    assert 0 < len(reads) < 150


def test_a_mirror_that_claims_a_commit_cannot_plant_files_for_others(
    model, commit, origin, store, write_model, contents
):
    with Hub() as other:
        its_own = other.add("org/tiny", write_model({"model.safetensors": b"other", "chat_template.jinja": b"x"}))
        revisions = other.repos["org/tiny"].revisions
        revisions[commit] = revisions[its_own]
        fetch(ModelRequest(uri=model.uri, endpoint=other.endpoint, revision=commit), store)
    assert contents(fetch(model, store, revision=commit).folder) == contents(origin)
