import pytest

from tests.support.manifests import CHECKOUT, resource
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.errors import SpecError
from textgen_runtime.config.resolve import resolve
from textgen_runtime.engines import launcher_for
from textgen_runtime.engines.accelerators import BUILDS, DEVICES
from textgen_runtime.engines.failures import explain_exit
from textgen_runtime.engines.launch import Version


def command(**engine):
    return resolve(resource(engine=engine)).engine.command(python="python", weights="/weights", port=8001)


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_an_engine_is_on_loopback_and_offline(name):
    started = command(name=name)
    assert {"--host=127.0.0.1", "--port=8001", "--served-model-name=smol"} <= set(started.argv)
    assert started.env["HF_HUB_OFFLINE"] == started.env["DO_NOT_TRACK"] == "1"


@pytest.mark.parametrize("image", ["lmsysorg/sglang:v0.5.13-cu129", "registry.example:5000/sglang:0.0.1@sha256:00"])
def test_an_image_tagged_too_old_is_refused_unless_its_version_is_given(image):
    with pytest.raises(SpecError, match="the oldest supported"):
        command(name="sglang", image=image)
    assert command(name="sglang", image=image, version="1.0") == command(name="sglang", image="sglang:nightly")


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("vllm", "--host"),
        ("vllm", "--hos=0.0.0.0"),
        ("vllm", "--port 1"),
        ("vllm", "--model=/other"),
        ("vllm", "--served_model_name=x"),
        ("vllm", "--structured-outputs-config.backend=guidance"),
        ("vllm", "--structured_outputs={}"),
        ("vllm", "--config=more.yaml"),
        ("vllm", "--"),
        ("vllm", "--max-num-seqs 4"),
        ("sglang", "--model-p=/other"),
        ("sglang", "--grammar-b=outlines"),
    ],
)
def test_extra_args_cannot_undo_the_wiring(name, argument):
    with pytest.raises(SpecError, match=r"spec\.engine\.extraArgs"):
        command(name=name, extraArgs=[argument])


def test_a_refused_flag_does_not_repeat_its_value():
    with pytest.raises(SpecError, match=r"auth\.apiKeysSecretRef") as refusal:
        command(extraArgs=["--api-key=hunter2"])
    assert "hunter2" not in str(refusal.value)


def test_the_administrator_is_held_to_the_same():
    defaults = Defaults.model_validate({"engines": {"vllm/cpu": {"extraArgs": ["--port=1"]}}})
    with pytest.raises(SpecError, match="the chart's engines"):
        resolve(resource(), None, defaults)


def test_flags_that_only_begin_alike_are_free():
    free = ["--model-impl=transformers", "--chat-template-content-format", "string", "--config-format=hf"]
    assert list(command(extraArgs=free).argv[-4:]) == free


@pytest.mark.parametrize(("engine", "kind", "arch"), [row for row, build in BUILDS.items() if build.image])
def test_each_stock_image_is_pinned_to_a_supported_version(engine, kind, arch):
    assert (kind, arch) in DEVICES
    assert Version.of_image(BUILDS[engine, kind, arch].image) >= launcher_for(engine).oldest


def test_the_root_cause_is_found_far_above_the_last_line():
    log = [
        "INFO Received request: 'a private prompt'",
        "\x1b[1;36m(EngineCore pid=71)\x1b[0m ERROR 12-25 09:00:01 [core.py:90] "
        "torch.OutOfMemoryError: CUDA out of memory.",
        *["  a frame of a traceback"] * 200,
        "RuntimeError: Engine core initialization failed. See root cause above.",
    ]
    failure = explain_exit(1, "\n".join(log))
    assert failure.reason == "DeviceOutOfMemory"
    assert failure.message.startswith('the engine said "torch.OutOfMemoryError: CUDA out of memory.": use a quantized')


def test_a_signal_alone_can_be_the_cause():
    assert explain_exit(132, "").reason == "IllegalInstruction"
    assert explain_exit(1, "ValueError: something else") is None


def test_the_manual_lists_each_stock_image():
    manual = (CHECKOUT / "docs/engines.md").read_text()
    assert [build.image for build in BUILDS.values() if build.image and f"`{build.image}`" not in manual] == []


@pytest.mark.parametrize(
    "logged", ["INFO Received request 7: prompt: '{}'", "Receive: obj=GenerateReqInput(text='{}')"]
)
def test_a_logged_prompt_is_never_quoted_as_the_cause_of_a_crash(logged):
    assert explain_exit(1, "illegal instruction")
    assert explain_exit(1, logged.format("my illegal instruction")) is None
