"""What is particular to s3://, against moto's server."""

import base64
import json
import random
import re
import shutil
from types import SimpleNamespace

import pytest

from textgen_runtime.weights import WeightsError, fetch, inspect
from textgen_runtime.weights.sources import s3

WEIGHTS = {"Bucket": "org", "Key": "tiny/model.safetensors"}
BYTES = random.Random(1).randbytes(2**20)


@pytest.fixture
def scheme():
    return "s3"


@pytest.fixture
def upload(moto, model, monkeypatch):
    """Replaces the weights with BYTES, whole or in parts that end at these offsets."""
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1)

    def upload(ends=None, **options):
        if not ends:
            return moto.s3.put_object(**WEIGHTS, Body=BYTES, **options)
        job = {**WEIGHTS, "UploadId": moto.s3.create_multipart_upload(**WEIGHTS, **options)["UploadId"]}
        parts = [
            {"PartNumber": n, "ETag": moto.s3.upload_part(**job, PartNumber=n, Body=BYTES[start:end])["ETag"]}
            for n, (start, end) in enumerate(zip([0, *ends], ends, strict=False), start=1)
        ]
        return moto.s3.complete_multipart_upload(**job, MultipartUpload={"Parts": parts})

    return upload


def failure_of(request):
    with pytest.raises(WeightsError) as raised:
        inspect(request)
    return raised.value.failure


def recorded_hash(folder):
    files = json.loads((folder / ".textgen-manifest.json").read_text())["files"]
    return next(file["digest"] and file["algorithm"] for file in files if file["path"] == "model.safetensors")


@pytest.mark.parametrize(
    ("options", "checked_by"),
    [
        pytest.param({}, "etag", id="whole"),
        pytest.param({"ChecksumAlgorithm": "SHA256"}, "sha256", id="with a stated SHA-256"),
        pytest.param({"ends": [400_000, 800_000, 2**20]}, "etag", id="equal parts and a rest"),
        pytest.param({"ends": [2**19, 2**20]}, "etag", id="equal parts"),
        pytest.param({"ends": [2**20]}, "etag", id="one part"),
        pytest.param({"ends": [100_000, 800_000, 2**20]}, None, id="unequal parts"),
        pytest.param({"ServerSideEncryption": "aws:kms"}, None, id="KMS"),
    ],
)
def test_an_object_is_checked_by_the_hash_that_it_really_has(model, upload, store, options, checked_by):
    upload(**options)

    folder = fetch(model, store).folder

    assert ((folder / "model.safetensors").read_bytes(), recorded_hash(folder)) == (BYTES, checked_by)


def limit_disk(store, monkeypatch, room):
    def usage(_):
        used = sum(path.stat().st_size for path in store.rglob("*.safetensors"))
        return SimpleNamespace(total=room, free=room - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)


@pytest.mark.parametrize("room", [3 * 2**20, 3 * 2**19], ids=["room for both copies", "room for one"])
def test_a_stored_object_with_no_hash_is_fetched_again_once_written_to(
    model, upload, store, monkeypatch, after_a_tick, room
):
    limit_disk(store, monkeypatch, room)
    upload(ServerSideEncryption="aws:kms")
    weights = after_a_tick(fetch(model, store).folder / "model.safetensors")
    weights.unlink()
    weights.write_bytes(bytes(len(BYTES)))

    fetch(model, store)

    assert weights.read_bytes() == BYTES


def test_a_copy_that_may_be_sound_is_not_deleted_for_one_that_the_bucket_has_lost(
    model, upload, store, monkeypatch, after_a_tick
):
    limit_disk(store, monkeypatch, 3 * 2**19)
    upload(ServerSideEncryption="aws:kms")
    inspection, folder = fetch(model, store)
    after_a_tick(folder / "model.safetensors").touch()
    upload([2**19, 2**20])

    with pytest.raises(WeightsError, match="its files have changed"):
        fetch(model, store, revision=inspection.revision)

    assert (folder / "model.safetensors").read_bytes() == BYTES


def test_etags_that_only_look_like_md5_can_be_declared_opaque(model, upload, store, via, relay, monkeypatch):
    real = upload()["ETag"].strip('"')

    def with_another_etag(handler):
        del handler.headers["If-Match"]
        status, headers, body = relay(handler)
        headers = {name: value.replace(real, "0" * 32) for name, value in headers.items()}
        return status, headers, body.replace(real.encode(), b"0" * 32)

    request = via(with_another_etag)
    with pytest.raises(WeightsError, match="TEXTGEN_S3_ETAGS=opaque"):
        fetch(request, store)

    monkeypatch.setenv("TEXTGEN_S3_ETAGS", "opaque")
    assert (fetch(request, store).folder / "model.safetensors").read_bytes() == BYTES


@pytest.mark.parametrize("heeds_condition", [True, False])
def test_an_object_replaced_in_mid_download_is_not_joined_to_the_old_half(
    hub, model, upload, store, via, relay, heeds_condition
):
    def cut_and_replace(handler):
        if not heeds_condition:
            del handler.headers["If-Match"]
        status, headers, body = relay(handler)
        if len(body) == 2**20 and body != BYTES:
            upload()
            body = body[:1000]
        return status, headers, body

    with pytest.raises(WeightsError) as raised:
        fetch(via(cut_and_replace), store)

    assert raised.value.failure.reason == "SourceChanged"
    assert not list(store.glob("[!.]*"))


def test_a_prefix_is_a_folder_and_may_span_pages(moto, model, origin, store, contents, monkeypatch):
    moto.s3.put_object(Bucket="org", Key="tiny-awq/quantize_config.json", Body=b"{}")
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    direct = model.model_copy(update={"endpoint": moto.endpoint})

    assert contents(fetch(direct, store).folder) == contents(origin)
    assert inspect(direct.model_copy(update={"uri": "s3://org/tiny/"})) == inspect(direct)


def test_odd_characters_in_keys(hub, model, write_model, store, contents):
    origin = write_model({"词表 a+b%20.txt": b"x"})
    hub.add("org/模型 1", origin)

    assert contents(fetch(model.model_copy(update={"uri": "s3://org/模型 1"}), store).folder) == contents(origin)


def test_a_whole_bucket_named_by_mistake_is_not_walked(model, monkeypatch):
    monkeypatch.setattr(s3, "_MOST_OBJECTS", 2)

    assert "name the prefix that holds config.json" in failure_of(model).message


def test_any_number_of_objects_may_lie_below_a_model(moto, model, commit, monkeypatch):
    monkeypatch.setattr(s3, "_MOST_OBJECTS", 6)
    moto.s3.put_object(Bucket="org", Key="tiny/logs//0", Body=b"x")
    assert inspect(model).revision == commit

    for step in range(6):
        moto.s3.put_object(Bucket="org", Key=f"tiny/checkpoint-{step}/optimizer.bin", Body=b"x")
    assert inspect(model).revision == commit


@pytest.mark.parametrize("is_composite", [True, False])
def test_google_states_an_md5_apart_from_the_etag_or_has_none(model, upload, store, via, relay, is_composite):
    real = upload()["ETag"].strip('"')
    md5 = "" if is_composite else f", md5={base64.b64encode(bytes.fromhex(real)).decode()}"

    def as_google(handler):
        del handler.headers["If-Match"]
        status, headers, body = relay(handler)
        if real in str(headers):
            headers = {name: value.replace(real, "0" * 32) for name, value in headers.items()}
            headers["x-goog-hash"] = f"crc32c=AAAAAA=={md5}"
        return status, headers, body.replace(real.encode(), b"0" * 32)

    folder = fetch(via(as_google), store).folder

    assert ((folder / "model.safetensors").read_bytes(), recorded_hash(folder)) == (
        BYTES,
        None if is_composite else "etag",
    )


@pytest.mark.parametrize(
    ("status", "code", "reason", "words"),
    [
        (403, "AccessDenied", "BadCredentials", "trust policy"),
        (400, "InvalidIdentityToken", "BadCredentials", "OIDC provider"),
        (400, "ExpiredTokenException", "BadCredentials", "AWS_WEB_IDENTITY_TOKEN_FILE"),
        (400, "IDPCommunicationError", "HubUnreachable", "wait"),
    ],
)
def test_a_refused_role_is_not_blamed_on_the_bucket(model, server, monkeypatch, tmp_path, status, code, reason, words):
    def refuse(handler):
        handler.rfile.read(int(handler.headers["Content-Length"]))
        return status, {}, f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>".encode()

    (tmp_path / "token").write_text("a-projected-token")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server(refuse)}")
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/reader")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))

    failure = failure_of(model)

    assert failure.reason == reason
    assert re.search(f"STS.*{code}.*{words}", failure.message)


def test_without_keys_a_public_bucket_works_and_no_metadata_service_is_asked(
    moto, model, origin, store, contents, server, monkeypatch
):
    asked = []
    port = server(lambda handler: asked.append(handler.path) or (404, {}, b""))
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://127.0.0.1:{port}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.delenv(name)

    failure = failure_of(model)
    assert (failure.reason, "no credentials were given" in failure.message) == ("BadCredentials", True)

    for path in origin.iterdir():
        moto.s3.put_object_acl(Bucket="org", Key=f"tiny/{path.name}", ACL="public-read")
    assert contents(fetch(model, store).folder) == contents(origin)
    assert asked == []


def test_signatures_hold_and_wrong_keys_are_named(moto, model, origin, store, contents, monkeypatch, clock):
    iam = moto.client("iam")
    iam.create_user(UserName="reader")
    rule = {"Effect": "Allow", "Action": "s3:*", "Resource": "*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    iam.put_user_policy(UserName="reader", PolicyName="read", PolicyDocument=policy)
    key = iam.create_access_key(UserName="reader")["AccessKey"]
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)
    assert "correct AWS_ACCESS_KEY_ID" in failure_of(model).message

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key["AccessKeyId"] + "\n")  # as `echo | base64` leaves it in a Secret
    assert "correct AWS_SECRET_ACCESS_KEY" in failure_of(model).message

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key["SecretAccessKey"] + "\n")
    assert contents(fetch(model, store).folder) == contents(origin)
    assert clock.now == 0


def test_half_a_pair_of_keys_is_named(model, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    assert "missing: AWS_SECRET_ACCESS_KEY" in failure_of(model).message


def test_a_bucket_in_another_region_is_followed_there(model, origin, store, contents, via, relay):
    def only_in_ireland(handler):
        if "/eu-west-1/s3/" in handler.headers["Authorization"]:
            return relay(handler)
        error = b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>"
        return 400, {"x-amz-bucket-region": "eu-west-1"}, error

    assert contents(fetch(via(only_in_ireland), store).folder) == contents(origin)


def test_a_service_accounts_token_is_exchanged_for_a_roles_keys(moto, model, via, relay, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("a-projected-token")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.endpoint)
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/reader")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    tokens = set()

    inspect(via(lambda handler: tokens.add(handler.headers["X-Amz-Security-Token"]) or relay(handler)))

    assert len(tokens) == 1
    assert None not in tokens
