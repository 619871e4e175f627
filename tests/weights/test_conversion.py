"""Weights reach the store in the format that the engine reads, checked, or not at all."""

import hashlib
import json
import math
import os
import pickle
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.manifests import resource
from tests.support.small_llama import CONVERTED, NAMES, TENSORS, as_bin, as_safetensors, header, read, sharded
from textgen_cli.local import free_port
from textgen_runtime.config.resolve import resolve
from textgen_runtime.protocol.weights import PROGRESS_PATH, ModelRequest, Reason, Stage, fetch_command
from textgen_runtime.tensor_files import ckpt, safetensors
from textgen_runtime.tensor_files.tensor import FormatError
from textgen_runtime.weights import WeightsError, fetch, inspect
from textgen_runtime.weights.manifest import MANIFEST


@pytest.mark.parametrize("local", [False, True], ids=["hub", "folder"])
@pytest.mark.parametrize(
    "files",
    [{}, sharded(as_safetensors, "model", "safetensors"), sharded(as_bin, "pytorch_model", "bin")],
    ids=["one file", "shards", "pickled shards"],
)
def test_weights_become_one_ckpt_and_only_that_is_kept(llama, store, contents, files, local):
    seen = []
    inspection, folder = fetch(llama(files, local=local), store, listener=seen.append)
    assert set(contents(folder)) == {"config.json", "tokenizer.json", "tokenizer_config.json", "model.ckpt"}
    assert read(folder / "model.ckpt") == CONVERTED
    assert (folder / "model.ckpt").stat().st_mode & 0o777 == 0o644
    assert (seen[0].stage, seen[-1].stage, seen[-1].percent) == (Stage.DOWNLOADING, Stage.CONVERTING, 100)
    assert inspection.converted_bytes == inspection.weight_bytes
    assert list(store.glob(".partial/*")) == []


def test_pickled_weights_become_safetensors(llama, store, contents):
    folder = fetch(llama(sharded(as_bin, "pytorch_model", "bin"), format="safetensors"), store).folder
    assert [name for name in contents(folder) if "model" in name] == ["model.safetensors"]
    assert read(folder / "model.safetensors") == TENSORS


@pytest.mark.parametrize("absent", ["lm_head.weight", "model.embed_tokens.weight", None])
def test_tied_embeddings_are_stored_once_under_whichever_name_they_came(llama, store, absent):
    tensors = TENSORS | {"lm_head.weight": TENSORS["model.embed_tokens.weight"]}
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = ((2,), b"0123")
    tensors.pop(absent, None)
    folder = fetch(llama({"model.safetensors": as_safetensors(tensors)}, {"tie_word_embeddings": True}), store).folder
    assert read(folder / "model.ckpt") == {name: each for name, each in CONVERTED.items() if name != "lm_head.weight"}


def test_a_converted_model_costs_nothing_again_and_is_made_again_when_damaged(llama, hub, store, after_a_tick):
    inspection, folder = fetch(request := llama(), store)
    hub.requests.clear()
    fetch(request, store, revision=inspection.revision, listener=pytest.fail)
    assert hub.requests == []
    with after_a_tick(folder / "model.ckpt").open("r+b") as stream:
        stream.seek(100)
        stream.write(b"damage")
    fetch(request, store, revision=inspection.revision)
    assert read(folder / "model.ckpt") == CONVERTED
    assert not (folder / "model.safetensors").exists()


def test_an_interrupted_conversion_publishes_nothing_and_keeps_the_download(llama, hub, store):
    def interrupt(progress):
        if progress.stage is Stage.CONVERTING and progress.percent > 50:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch(request := llama(), store, listener=interrupt)
    assert list(store.glob("[!.]*")) == []
    hub.requests.clear()
    assert read(fetch(request, store).folder / "model.ckpt") == CONVERTED
    assert not any("model.safetensors" in line for line in hub.requests)


@pytest.fixture
def just_fitting(llama, store, monkeypatch):
    """The request for a model whose download and result fill the store's volume."""
    inspection = inspect(request := llama())
    size = inspection.total_bytes + inspection.converted_bytes

    def usage(_):
        used = sum(path.stat().st_size for path in store.rglob("[!.]*.*") if ".refs" not in path.parts)
        return SimpleNamespace(total=size, free=size - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    return request


def test_an_interrupted_conversion_does_not_fill_a_volume_that_is_just_large_enough(just_fitting, store):
    def interrupt(progress):
        if progress.stage is Stage.CONVERTING and progress.percent > 50:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch(just_fitting, store, listener=interrupt)
    assert read(fetch(just_fitting, store).folder / "model.ckpt") == CONVERTED


@pytest.mark.parametrize("damaged", ["tokenizer.json", "model.ckpt", MANIFEST, "*"])
def test_a_repair_fits_a_volume_that_is_just_large_enough(just_fitting, store, contents, damaged):
    inspection, folder = fetch(just_fitting, store)
    sound = contents(folder)
    for path in folder.glob(damaged):
        path.write_bytes(b"damage")
    assert contents(fetch(just_fitting, store).folder) == sound
    fetch(just_fitting, store, revision=inspection.revision, listener=pytest.fail)


@pytest.mark.parametrize("local", [False, True], ids=["hub", "folder"])
def test_a_damaged_small_file_costs_no_conversion(llama, hub, store, contents, local):
    folder = fetch(request := llama(local=local), store).folder
    sound, seen = contents(folder), []
    (folder / "tokenizer.json").write_text("damage")
    hub.requests.clear()
    assert contents(fetch(request, store, listener=seen.append).folder) == sound
    assert {progress.stage for progress in seen} <= {Stage.VERIFYING, Stage.DOWNLOADING}
    assert not any("model.safetensors" in line for line in hub.requests)


@pytest.fixture
def claimed(llama, monkeypatch):
    """The request for a model on a claim, and its folder there."""
    folder = Path(llama({"README.md": b"A model."}, local=True).uri.removeprefix("file://"))
    monkeypatch.setattr("textgen_runtime.protocol.weights.CLAIM_MOUNT", folder.parent)
    return ModelRequest(uri=f"pvc://models/{folder.name}", format="mindformers"), folder


def retrain(folder):
    (folder / "model.safetensors").write_bytes(as_safetensors(TENSORS | {"model.norm.weight": ((8,), bytes(16))}))
    os.utime(folder / "model.safetensors", (0, 0))  # A write within the clock's tick would keep the old time.


@pytest.mark.parametrize("when", [None, Stage.DOWNLOADING], ids=["before the fetch", "during it"])
def test_a_claim_that_changed_since_its_inspection_is_not_stored_under_the_old_key(claimed, store, when):
    request, folder = claimed
    revision = inspect(request).revision
    if not when:
        retrain(folder)
    with pytest.raises(WeightsError, match=r"have changed since.*textgen\.dev/restart") as refusal:
        fetch(request, store, revision=revision, listener=lambda progress: progress.stage is when and retrain(folder))
    assert refusal.value.reason is Reason.SOURCE_CHANGED
    assert list(store.glob("[!.]*")) == []
    anew = fetch(request, store, revision=inspect(request).revision).folder
    assert read(anew / "model.ckpt")["model.norm_out.weight"] == ((8,), bytes(16))


def test_a_claim_that_no_longer_needs_converting_does_not_leave_the_store_empty(claimed, checkpoint, store, tmp_path):
    plain, folder = claimed
    inspection = inspect(plain)
    request = resolve(resource(model={"uri": plain.uri}, engine={"name": "mindformers"}), inspection).request
    assert read(fetch(request, tmp_path / "first", revision=inspection.revision).folder / "model.ckpt") == CONVERTED
    (folder / "model.ckpt").write_bytes(checkpoint)
    with pytest.raises(WeightsError, match="have changed since"):
        fetch(request, store, revision=inspection.revision)


def test_a_conversion_is_not_repaired_from_a_claim_that_changed(claimed, store):
    request, folder = claimed
    inspection, stored = fetch(request, store)
    (stored / "tokenizer.json").unlink()
    retrain(folder)
    with pytest.raises(WeightsError, match="have changed since"):
        fetch(request, store, revision=inspection.revision)
    assert not (stored / "tokenizer.json").exists()


def test_an_edited_readme_on_a_claim_is_no_change(claimed, store):
    request, folder = claimed
    revision = inspect(request).revision
    (folder / "README.md").write_text("Now with a licence.")
    assert read(fetch(request, store, revision=revision).folder / "model.ckpt") == CONVERTED


def test_a_kept_revision_that_covers_every_file_of_a_claim_still_holds(claimed, store):
    request, folder = claimed
    stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(folder.iterdir())]
    revision = hashlib.sha256(repr(stamps).encode()).hexdigest()[:40]
    assert read(fetch(request, store, revision=revision).folder / "model.ckpt") == CONVERTED


@pytest.mark.parametrize("shape", [(0,), (4, 0)])
def test_a_tensor_with_no_elements_is_refused_and_not_left_out(tmp_path, shape):
    (path := tmp_path / "model.safetensors").write_bytes(as_safetensors({"empty": (shape, b"")}))
    with pytest.raises(FormatError, match="'empty' has no elements"):
        list(ckpt.encode(safetensors.read(path)))


def test_a_ckpt_that_reads_back_wrong_is_not_published(llama, store, monkeypatch):
    whole = ckpt.encode
    monkeypatch.setattr(ckpt, "encode", lambda tensors: list(whole(tensors))[:-2])
    with pytest.raises(WeightsError, match=r"model\.ckpt does not read back"):
        fetch(llama(local=True), store)
    assert list(store.glob("[!.]*")) == []


def test_the_briefest_conversion_is_shown_to_the_operator(llama, store, step, wait_until):
    port = free_port()
    process = step(fetch_command(request := llama(local=True), inspect(request).revision, store, port))
    wait_until(lambda: any(store.glob(".partial/*/model.ckpt")))
    with urllib.request.urlopen(f"http://127.0.0.1:{port}{PROGRESS_PATH}") as reply:
        assert json.load(reply)["stage"] == "Converting"
    assert process.wait() == 0


FAULTS = {
    "lm_head.weight is missing": as_safetensors({name: each for name, each in TENSORS.items() if "head" not in name}),
    "has the shape [4] and config.json implies [8]": as_safetensors(TENSORS | {"model.norm.weight": ((4,), bytes(8))}),
    "no place for 'score.weight'": as_safetensors(TENSORS | {"score.weight": ((1,), bytes(2))}),
    "is int16, not float32": as_safetensors(TENSORS, "I16"),
    "unknown type 'F8_E4M3'": as_safetensors(TENSORS, "F8_E4M3"),
    "ends before 'lm_head.weight' does": as_safetensors(TENSORS)[:-1],
    "does not begin with a header": b"<html>Please sign in</html>",
}


@pytest.mark.parametrize(("said", "weights"), FAULTS.items(), ids=FAULTS)
def test_weights_that_do_not_suit_their_config_are_not_published(llama, store, said, weights):
    with pytest.raises(WeightsError) as refusal:
        fetch(llama({"model.safetensors": weights}, local=True), store)
    assert (refusal.value.reason, refusal.value.failure.permanent) == (Reason.CONVERSION_FAILED, True)
    assert said in str(refusal.value)
    assert list(store.glob("[!.]*")) == []


@pytest.mark.parametrize("wrap", [lambda pickled: as_bin({}, pickled), bytes], ids=["zipped", "old"])
def test_pickled_code_is_named_and_never_run(llama, store, tmp_path, wrap):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    files = {"model.safetensors": None, "pytorch_model.bin": wrap(pickle.dumps({"weight": Payload()}, 2))}
    with pytest.raises(WeightsError, match=r"asks to run 'posix\.mkdir', and pickled code is never run"):
        fetch(llama(files, format="safetensors", local=True), store)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("weights", "said"),
    [
        (as_bin({"w": ((4, 8), bytes(10))}), "ends before 'w' does"),
        (as_bin({}, pickle.dumps({"epoch": 3})), "entry 'epoch' is no tensor"),
        (as_bin({}, b"\x80\x02}r\xff\xff\xff\x7f."), "malformed"),
        (as_bin(TENSORS)[:-30], "no sound PyTorch checkpoint"),
    ],
    ids=["short storage", "no tensor", "huge memo", "cut"],
)
def test_a_broken_pickle_is_a_clear_error(llama, store, weights, said):
    with pytest.raises(WeightsError, match=said):
        fetch(llama({"model.safetensors": None, "pytorch_model.bin": weights}, format="safetensors", local=True), store)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_tensor_larger_than_the_memory_budget_is_converted_within_it(llama, store, tmp_path):
    vocabulary = 2**23  # 128 MiB of embeddings
    shapes = {name: shape for name, (_, shape) in NAMES.items() if name != "lm_head.weight"}
    shapes["model.embed_tokens.weight"] = (vocabulary, 8)
    request = llama(
        {"model.safetensors": header(shapes)}, {"vocab_size": vocabulary, "tie_word_embeddings": True}, local=True
    )
    size = len(header(shapes)) + sum(2 * math.prod(shape) for shape in shapes.values())
    os.truncate(f"{request.uri.removeprefix('file://')}/model.safetensors", size)
    script = "import textgen_runtime.weights.__main__ as step; print(step.main(), open('/proc/self/status').read())"
    flags = [*fetch_command(request, inspect(request).revision, store, 0)[3:], f"--report={tmp_path / 'report'}"]
    said = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True, check=True).stdout
    assert said.startswith("0 ")
    assert next(store.glob("*/model.ckpt")).stat().st_size > 2**27
    assert int(said.partition("VmHWM:")[2].split()[0]) * 1024 < 100e6
