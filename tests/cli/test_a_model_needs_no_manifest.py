import pytest

from textgen_cli import manifest
from textgen_cli.console import UserError


@pytest.mark.parametrize(
    ("model", "uri", "name"),
    [
        ("Qwen/Qwen2.5-7B-Instruct", "hf://Qwen/Qwen2.5-7B-Instruct", "qwen2-5-7b-instruct"),
        ("s3://bucket/7b/", "s3://bucket/7b/", "model-7b"),
        ("file:///模型", "file:///模型", "model"),
        (f"org/{'a' * 39}_b", f"hf://org/{'a' * 39}_b", "a" * 39),
    ],
)
def test_a_model_names_its_service(model, uri, name):
    service = manifest.for_model(model, "sglang", "nvidia:2")
    assert (service.spec.model.uri, service.metadata.name) == (uri, name)
    assert (service.spec.engine.name, service.spec.accelerator.type, service.spec.accelerator.count) == (
        "sglang",
        "nvidia",
        2,
    )


@pytest.mark.parametrize(
    ("given", "error"),
    [
        (["https://huggingface.co/org/name"], "is not a model URI: write hf://org/name"),
        (["org/name", "llama"], "^--engine should be 'vllm', .* not 'llama'"),
        (["org/name", None, "gpu"], "^--accelerator should be 'nvidia', .* not 'gpu'"),
        (["org/name", None, "nvidia:0"], "^--accelerator: the count should be"),
        (["org/name", None, "nvidia:two"], "as in nvidia:2"),
        (["org/name", "mindformers", "nvidia"], "mindformers runs on ascend and cpu only"),
    ],
)
def test_a_mistake_names_its_flag(given, error):
    with pytest.raises(UserError, match=error):
        manifest.for_model(*given)
