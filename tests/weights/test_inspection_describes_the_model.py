import pytest

from tests.support.inspections import QWEN_7B
from textgen_runtime.models.profile import Dimensions, Quantization
from textgen_runtime.protocol.weights import REPORT_LIMIT, ModelRequest, Report
from textgen_runtime.weights import inspect

QWEN = QWEN_7B | {"sliding_window": 131072, "use_sliding_window": False}


@pytest.fixture
def described(write_model):
    return lambda changes: inspect(ModelRequest(uri=write_model(changes).as_uri()))


def test_sizes_and_commit_are_known_without_downloading_weights(hub, model, commit, origin):
    inspection = inspect(model)

    assert inspection.revision == commit
    assert inspection.weight_bytes == 2**20
    assert inspection.total_bytes == sum(path.stat().st_size for path in origin.iterdir())
    assert not [request for request in hub.requests if "safetensors" in request]


def test_a_tag_and_a_commit_resolve(hub, model, write_model):
    tagged = hub.add("org/tiny", write_model({"vocab.json": {}}), revision="refs/pr/1")

    for revision in ("refs/pr/1", tagged):
        assert inspect(model.model_copy(update={"revision": revision})).revision == tagged


def test_the_numbers_of_a_grouped_query_model(described):
    inspection = described({"config.json": QWEN})

    assert (inspection.architecture, inspection.model_type) == ("Qwen2ForCausalLM", "qwen2")
    assert (inspection.dtype, inspection.context_length, inspection.quantization) == ("bfloat16", 32768, None)
    assert inspection.dimensions == Dimensions(
        layers=28, hidden_size=3584, attention_heads=28, kv_heads=4, head_size=128, vocab_size=152064
    )


def test_older_names_are_understood(described):
    inspection = described({"config.json": {"n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024}})

    assert inspection.context_length == 1024
    assert inspection.dimensions == Dimensions(
        layers=12, hidden_size=768, attention_heads=12, kv_heads=12, head_size=64
    )


def test_a_multimodal_model_is_sized_by_its_language_model(described):
    inspection = described({"config.json": {"model_type": "llava", "text_config": QWEN}})

    assert (inspection.model_type, inspection.dimensions.layers, inspection.context_length) == ("llava", 28, 32768)


@pytest.mark.parametrize(
    ("section", "bits"),
    [
        ({"quant_method": "awq", "bits": 4}, 4),
        ({"quant_method": "fp8"}, 8),
        ({"quant_method": "bitsandbytes", "load_in_4bit": False, "load_in_8bit": True}, 8),
        ({"quant_method": "compressed-tensors", "config_groups": {"group_0": {"weights": {"num_bits": 4}}}}, 4),
        ({"quant_method": "new"}, None),
    ],
)
def test_quantization(described, section, bits):
    inspection = described({"config.json": {"quantization_config": section}})

    assert inspection.quantization == Quantization(method=section["quant_method"], bits=bits)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, True),
        ({"tokenizer_config.json": {"chat_template": None}}, False),
        ({"tokenizer_config.json": None}, False),
        ({"tokenizer_config.json": {}, "chat_template.jinja": b"{{ messages }}"}, True),
    ],
)
def test_whether_there_is_a_chat_template(described, changes, expected):
    assert described(changes).has_chat_template is expected


@pytest.mark.parametrize("odd", [None, True, -1, 10**400, "长" * 5000, "\ud800", [[]], {"a": 1}], ids=type)
def test_odd_values_are_unknown_and_the_report_still_fits(described, odd):
    inspection = described({"config.json": dict.fromkeys([*QWEN, "text_config", "quantization_config"], odd)})

    assert (inspection.architecture, inspection.context_length, inspection.dimensions) == (None, None, Dimensions())
    assert len(Report(inspection=inspection).encode()) <= REPORT_LIMIT
