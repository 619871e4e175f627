"""Our readers and writers agree with MindSpore and PyTorch, and what MindSpore saved is served as it is."""

import json
import shutil

import numpy as np
import pytest

from testbed import engines
from tests.support import tiny_models
from tests.support.serve import Serve
from textgen_runtime.protocol.weights import ModelRequest
from textgen_runtime.tensor_files import ckpt, pytorch, safetensors
from textgen_runtime.weights import fetch

pytestmark = pytest.mark.usefixtures("no_other_engine")

SLICE_KIB = 8  # in place of 512 MiB, so that a tiny model has tensors of one slice, of several and of a part of one


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Our conversion of a model, what MindSpore found in it, and the folder where MindSpore saved that again."""
    folder = tmp_path_factory.mktemp("saved")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ckpt, "_SLICE", SLICE_KIB * 1024)
        request = ModelRequest(uri=tiny_models.folder("qwen2").as_uri(), format="mindformers")
        ours = fetch(request, folder / "store").folder / "model.ckpt"
    return ours, tiny_models.answer_of("mindspore_checkpoints.py", ours, folder, str(SLICE_KIB)), folder


def serve(folder, weights, **engine):
    manifest = tiny_models.service(weights.as_uri())
    manifest["spec"]["engine"] |= engine
    manifest["spec"]["warmup"] = {"builtin": False}
    flags = ("--engine-python", engines.python_for("mindformers"), "--cache-dir", folder / "store")
    return Serve(folder, manifest, *flags, env=engines.ENVIRONMENT["mindformers"])


@pytest.fixture
def ready_made(saved, tmp_path):
    """A training run's checkpoint, a config and a lone tokenizer.model."""
    folder = tmp_path / "model"
    folder.mkdir()
    shutil.copy(saved[2] / "trained.ckpt", folder)
    for name in ("config.json", "tokenizer.model"):
        shutil.copy(tiny_models.folder("qwen2") / name, folder)
    return folder


def test_a_conversion_has_the_bytes_that_mindspore_would_save(saved):
    ours, shapes, folder = saved
    assert shapes["model.tok_embeddings.embedding_weight"] == [320, 64]
    assert ours.read_bytes() == (folder / "again.ckpt").read_bytes()


@pytest.mark.parametrize("name", ["zipped.bin", "old.bin"])
def test_what_torch_saved_is_read_without_it(name):
    def values(tensors):
        return {key: (each.dtype, each.shape, b"".join(each.blocks())) for key, each in tensors.items()}

    folder = tiny_models.folder("pickles")
    expected = values(safetensors.read(folder / "expected"))
    assert len(expected) == 12
    assert values(pytorch.read(folder / name)) == expected


def test_a_folder_with_a_ckpt_is_served_as_it_is_and_in_pynative_mode(ready_made, tmp_path):
    before = sorted(ready_made.iterdir())
    expected = np.load(tiny_models.folder("qwen2") / "expected.npz")
    with serve(tmp_path, ready_made, enforceEager=True) as served:
        body = {"prompt": "the fox", "guided_choice": ["quick", "lazy"]}
        assert served.ready().http.post("/v1/completions", json=body).json()["choices"][0]["text"] in ("quick", "lazy")
        prompt = expected["prompt1"].tolist()
        body = {"prompt": prompt, "max_tokens": 6, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
        reply = served.http.post(f"{served.engine_url}/v1/completions", json=body).json()
        assert prompt + reply["choices"][0]["token_ids"] == expected["tokens1"].tolist()
    assert sorted(ready_made.iterdir()) == before
    assert list(tmp_path.glob("store/[!.]*")) == []


def test_a_ckpt_of_another_model_is_refused_by_its_first_difference(ready_made, tmp_path):
    config = json.loads((ready_made / "config.json").read_text())
    (ready_made / "config.json").write_text(json.dumps(config | {"intermediate_size": 128}))
    with serve(tmp_path, ready_made) as served:
        assert served.process.wait(300) == 1
    (refusal,) = (line for line in served.said.splitlines() if line.startswith("textgen: "))
    assert "w1.weight has the shape [96, 64] and config.json implies [128, 64]" in refusal
