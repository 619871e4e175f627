import json
from urllib.parse import quote

import pytest

from tests.support.sources import every_source
from textgen_runtime.protocol.weights import ModelRequest
from textgen_runtime.weights import WeightsError, fetch

SETTINGS = {"config.json", "tokenizer_config.json"}
SHARDS = {"model-00001-of-00002.safetensors": b"one", "model-00002-of-00002.safetensors": b"two"}
INDEX = "model.safetensors.index.json"
NO_SINGLE = {"model.safetensors": None}


def index_of(*names):
    return {"weight_map": {f"tensor.{number}": name for number, name in enumerate(names)}}


@every_source
def test_duplicates_code_and_clutter_stay_on_the_hub(publish, store, contents):
    needed = ["tokenizer.model", "merges.txt", "chat_template.jinja", "additional_chat_templates/tools.jinja"]
    clutter = ["pytorch_model.bin", "pytorch_model.bin.index.json", "consolidated.safetensors", "model.gguf"]
    clutter += ["onnx/model.onnx", "onnx/config.json", "original/model.pth", "modeling.py", "trainer_state.json"]

    folder = fetch(publish(dict.fromkeys(needed + clutter, b"{}")), store).folder

    assert set(contents(folder)) == {"model.safetensors", *SETTINGS, *needed}


@pytest.mark.parametrize("scheme", ["hf", "modelscope"])
def test_a_model_in_a_hubs_subfolder_is_fetched_alone(publish, store, contents):
    inner = {"config.json": b"{}", "model.safetensors": b"small"}
    request = publish({f"sizes/1b/{name}": data for name, data in inner.items()} | {"sizes/1bb/vocab.json": b"{}"})

    folder = fetch(request.model_copy(update={"uri": f"{request.uri}/sizes/1b"}), store).folder

    assert contents(folder) == inner


@every_source
def test_an_embedder_comes_with_its_modules(publish, store, contents):
    needed = ["modules.json", "1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors"]

    folder = fetch(publish(dict.fromkeys([*needed, "2_Dense/pytorch_model.bin"], b"{}")), store).folder

    assert set(contents(folder)) == {"model.safetensors", *SETTINGS, *needed}


def test_code_comes_only_when_trusted_even_if_the_model_is_stored(publish, store):
    request = publish({"modeling.py": b"pass", "layers/__init__.py": b""})

    plain = fetch(request, store).folder
    trusted = fetch(request.model_copy(update={"trust_remote_code": True}), store).folder

    assert not list(plain.rglob("*.py"))
    assert {path.name for path in trusted.rglob("*.py")} == {"modeling.py", "__init__.py"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        pytest.param({**SHARDS, INDEX: index_of(*SHARDS)}, {INDEX, *SHARDS}, id="shards by their index"),
        pytest.param({INDEX: index_of(*SHARDS)}, {"model.safetensors"}, id="a stale index"),
        pytest.param({**NO_SINGLE, "gptq-4bit.safetensors": b"x"}, {"gptq-4bit.safetensors"}, id="another name"),
        pytest.param(
            {**NO_SINGLE, "pytorch_model.bin": b"x", "training_args.bin": b"x"}, {"pytorch_model.bin"}, id="only torch"
        ),
    ],
)
def test_one_copy_of_the_weights(publish, store, contents, changes, expected):
    assert set(contents(fetch(publish(changes), store).folder)) == SETTINGS | expected


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (dict.fromkeys([*SETTINGS, *NO_SINGLE]), "holds no files"),
        (NO_SINGLE, "no *.safetensors"),
        ({**NO_SINGLE, "q4.gguf": b"x"}, "GGUF"),
        ({**NO_SINGLE, "adapter_model.safetensors": b"x"}, "LoRA adapter"),
        ({**NO_SINGLE, **SHARDS, INDEX: index_of(*SHARDS, "model-3.safetensors")}, "names 'model-3.safetensors'"),
        ({**NO_SINGLE, **SHARDS, INDEX: index_of("../a.safetensors")}, "names '../a.safetensors'"),
        ({"model.safetensors": b"version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({"config.json": None}, "no config.json"),
        ({"config.json": b"{"}, "config.json is not JSON"),
        ({"config.json": []}, "config.json is not a JSON object"),
    ],
)
def test_an_unusable_model_is_an_error(publish, store, changes, words):
    with pytest.raises(WeightsError) as raised:
        fetch(publish(changes), store)

    assert (raised.value.failure.reason, raised.value.failure.permanent) == ("UnusableModel", True)
    assert words in str(raised.value)
    assert not list(store.glob("[!.]*"))


@pytest.mark.parametrize("name", ["a/../../../../escaped.py", "{outside}/escaped.py", "a//b.py", "a\0.py"])
@every_source
def test_a_listed_name_cannot_leave_the_store(scheme, via, store, tmp_path, name):
    name = name.format(outside=tmp_path)
    listings = {
        "hf": json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0" * 40}]),
        "modelscope": json.dumps({"Data": {"Files": [{"Path": name, "Size": 1}]}}),
        "s3": f"<ListBucketResult><EncodingType>url</EncodingType><Contents><Key>tiny/{quote(name)}</Key>"
        "<Size>1</Size><ETag>e</ETag></Contents></ListBucketResult>",
    }
    request = via(lambda _: (200, {}, listings[scheme].encode())).model_copy(update={"trust_remote_code": True})

    with pytest.raises(WeightsError, match="does not stay in the model's folder"):
        fetch(request, store, revision="0" * 40)

    assert not list(tmp_path.rglob("*.py"))


def test_a_long_listing_is_followed_at_the_mirror_whatever_its_links_say(model, origin, store, contents, via, relay):
    def one_file_a_page(handler):
        status, headers, body = relay(handler)
        if "/tree/" not in handler.path:
            return status, headers, body
        page = int(handler.path.partition("cursor=")[2] or 0)
        link = {"Link": f'<http://127.0.0.1:{handler.server.server_port}/elsewhere?cursor={page + 1}>; rel="next"'}
        return 200, link if page < 2 else {}, json.dumps([json.loads(body)[page]]).encode()

    assert contents(fetch(via(one_file_a_page), store).folder) == contents(origin)


def test_a_folder_is_used_in_place(origin, store, tmp_path):
    folder = origin.rename(tmp_path / "我的 model")

    for uri in (folder.as_uri(), f"file://{folder}/"):
        assert fetch(ModelRequest(uri=uri), store).folder == folder
    assert not store.exists()
    assert len(list(folder.iterdir())) == 3
