import itertools

import pytest

from tests.support.inspections import QWEN_7B_BYTES, inspected
from tests.support.manifests import manifest
from textgen_crds.manifest import parse
from textgen_runtime.config.fit.check import Verdict, check_fit, labelled_memory
from textgen_runtime.config.resolve import resolve

GIB = 2**30
QWEN = inspected()
AWQ = inspected(5_570_000_000, torch_dtype="float16", quantization_config={"quant_method": "awq", "bits": 4})
FLOAT32 = inspected(2 * QWEN_7B_BYTES, torch_dtype="float32")
LARGE = inspected(141_000_000_000, num_hidden_layers=80, num_attention_heads=64, num_key_value_heads=8, head_dim=128)


def spec(memory="24Gi", count=1, type="nvidia", **engine):
    return manifest(accelerator={"type": type, "memory": memory, "count": count}, engine=engine)


def fit(document, inspection=QWEN, labelled=None):
    return check_fit(resolve(parse(document), inspection), inspection, labelled)


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_qwen_7b_is_refused_on_12gi_and_accepted_on_24gi(name):
    small, large = fit(spec("12Gi", name=name)), fit(spec("24Gi", name=name))

    assert (small.verdict, small.reason, large.verdict) == (Verdict.REFUSED, "WeightsTooLarge", Verdict.FITS)
    assert small.message.startswith("weights need 14.2Gi and one device has 12.0Gi: set accelerator.count: 2")
    assert "4-bit AWQ or GPTQ copy of the model (about 5.3Gi)" in small.message


@pytest.mark.parametrize(
    ("document", "inspection", "labelled", "reason"),
    [
        pytest.param(spec(None), QWEN, 12 * GIB, "WeightsTooLarge", id="a node's label"),
        pytest.param(spec("16Gi"), QWEN, None, "NoRoomForCache", id="working memory"),
        pytest.param(spec("19Gi", maxModelLen=32768), QWEN, None, "CacheTooSmall", id="a chosen context"),
        pytest.param(spec("17.7Gi"), QWEN, None, "CacheTooSmall", id="hardly any context"),
        pytest.param(spec(memoryFraction=0.5), QWEN, None, "NoRoomForCache", id="the fraction"),
        pytest.param(spec("12Gi"), inspected(torch_dtype=None), None, "WeightsTooLarge", id="an unknown dtype"),
        pytest.param(spec("12Gi", quantization="new"), QWEN, None, "WeightsTooLarge", id="an unknown method"),
        pytest.param(spec("12Gi", extraArgs=["--cpu-offload-gb=8"]), QWEN, None, "WeightsTooLarge", id="a flag"),
        pytest.param(spec(count=8), QWEN, None, "UnevenSplit", id="attention heads"),
        pytest.param(spec(count=7), QWEN, None, "UnevenSplit", id="KV heads"),
        pytest.param(spec(quantization="awq"), QWEN, None, "NotQuantized", id="awq of a plain checkpoint"),
    ],
)
def test_what_is_less_than_certain_only_warns(document, inspection, labelled, reason):
    found = fit(document, inspection, labelled)

    assert (found.verdict, found.reason) == (Verdict.WARNING, reason)


@pytest.mark.parametrize("engine", [{"quantization": "awq"}, {"extraArgs": ["--seed=1", "--kv-cache-dtype=fp8"]}])
def test_a_setting_that_leaves_the_weights_alone_does_not_lift_a_refusal(engine):
    assert fit(spec("12Gi", **engine)).verdict is Verdict.REFUSED


def test_a_stated_memory_wins_over_labels_and_none_is_unknown():
    assert fit(spec("24Gi"), labelled=12 * GIB).verdict is Verdict.FITS
    unknown = fit(spec(None))
    assert (unknown.verdict, "about 20.0Gi" in unknown.message) == (Verdict.UNKNOWN, True)
    assert fit(spec(), inspected(num_hidden_layers=None)).reason == "CacheUnknown"


def test_a_whole_devices_label_says_nothing_of_a_slice():
    sliced = manifest(accelerator={"type": "nvidia", "resourceName": "nvidia.com/mig-1g.10gb"})

    assert fit(sliced, labelled=80 * GIB).verdict is Verdict.UNKNOWN


@pytest.mark.parametrize(
    ("document", "inspection", "gibibytes"),
    [
        pytest.param(spec(), FLOAT32, 14.2, id="float32 is halved"),
        pytest.param(spec(dtype="float32"), QWEN, 28.4, id="a cast up"),
        pytest.param(spec(dtype="float32"), AWQ, 5.2, id="a quantized checkpoint is not cast"),
        pytest.param(spec(quantization="fp8"), QWEN, 8.1, id="fp8 spares the embeddings"),
        pytest.param(spec(count=4, parallelism={"pipeline": 2}), QWEN, 3.5, id="four devices"),
        pytest.param(spec(count=2, cpuOffload="2Gi"), QWEN, 5.1, id="offload is for each device"),
    ],
)
def test_weights_on_one_device(document, inspection, gibibytes):
    assert round(fit(document, inspection).budget.use.weights / GIB, 1) == gibibytes


LATENT = inspected(num_hidden_layers=61, num_attention_heads=128, kv_lora_rank=512, qk_rope_head_dim=64)


@pytest.mark.parametrize(
    ("document", "inspection", "expected"),
    [
        pytest.param(spec(), QWEN, 56 * 1024, id="grouped queries"),
        pytest.param(spec(), inspected(num_key_value_heads=None), 7 * 56 * 1024, id="a KV head for each head"),
        pytest.param(spec(count=2), QWEN, 28 * 1024, id="tensor parallel"),
        pytest.param(spec(count=16), LARGE, 80 * 2 * 128 * 2, id="more devices than KV heads"),
        pytest.param(spec(count=3, parallelism={"pipeline": 3}), QWEN, 20 * 1024, id="the longest stage"),
        pytest.param(spec(count=8), LATENT, 61 * 576 * 2, id="latent attention is not split"),
        pytest.param(spec(extraArgs=["--kv-cache-dtype", "fp8"]), QWEN, 28 * 1024, id="an 8-bit cache"),
        pytest.param(spec(), inspected(layer_types=["linear_attention"] * 21), 14 * 1024, id="recurrent layers"),
    ],
)
def test_cache_bytes_for_a_token(document, inspection, expected):
    assert fit(document, inspection).budget.use.cache.token_bytes == expected


@pytest.mark.parametrize(
    ("config", "full_layers"),
    [
        ({}, 0),
        ({"use_sliding_window": False}, 28),
        ({"model_type": "gemma2"}, 14),
        ({"sliding_window_pattern": 6}, 4),
        ({"layer_types": ["sliding_attention"] * 21 + ["full_attention"] * 7}, 7),
    ],
)
def test_only_layers_without_a_window_grow_with_a_long_context(config, full_layers):
    cache = fit(spec(), inspected(sliding_window=4096, **config)).budget.use.cache

    assert cache.request_bytes(100_001) - cache.request_bytes(100_000) == full_layers * 2048


def changed(document, settings):
    document = manifest(**document["spec"])
    for path, value in settings.items():
        section, *middle, name = path.split(".")
        node = document["spec"][section]
        for step in middle:
            node[step] = dict(node.get(step, {}))
            node = node[step]
        node[name] = value
    return document


@pytest.mark.parametrize("name", ["vllm", "sglang"])
@pytest.mark.parametrize("kind", ["nvidia", "ascend"])
def test_every_remedy_fits_when_it_is_followed(name, kind):
    settings = [{}, {"memoryFraction": 0.6}, {"dtype": "float32"}, {"count": 3, "parallelism": {"tensor": 3}}]
    offered = set()
    for inspection, memory, more in itertools.product([QWEN, AWQ, LARGE], ["8Gi", "12Gi", "19Gi", "64Gi"], settings):
        document = spec(memory, type=kind, name=name, **more)
        found = fit(document, inspection)
        assert found.remedies or found.verdict is Verdict.FITS, found.message
        for remedy in found.remedies:
            model = AWQ if "AWQ" in str(remedy) else inspection
            if model is not AWQ or inspection is not LARGE:
                after = fit(changed(document, remedy.settings), model)
                assert after.verdict is Verdict.FITS, (found.message, str(remedy), after.message)
                offered |= {path.rpartition(".")[2] for path in remedy.settings}

    expected = {"count", "memory", "maxModelLen", "memoryFraction", "dtype", "cpuOffload", "tensor", "pipeline"}
    assert offered == expected | {"nodes"} | ({"quantization"} if kind == "nvidia" else set())


def test_the_context_that_is_offered_is_the_longest():
    longest = fit(spec("19Gi", maxModelLen=32768)).remedies[0].settings["engine.maxModelLen"]

    verdicts = [fit(spec("19Gi", maxModelLen=length)).verdict for length in (longest, longest + 1024)]
    assert verdicts == [Verdict.FITS, Verdict.WARNING]


def test_on_cpu_the_cache_has_a_fixed_size_and_the_limit_counts():
    small = manifest(engine={"env": [{"name": "VLLM_CPU_KVCACHE_SPACE", "value": "1"}]})

    assert fit(manifest()).verdict is Verdict.FITS
    assert fit(small).message.endswith("the context is cut from 32,768 to about 18,432 tokens")
    assert fit(manifest(engine={"resources": {"limits": {"memory": "16Gi"}}})).reason == "MemoryLimitTooLow"


@pytest.mark.parametrize(
    ("kind", "nodes", "expected"),
    [
        ("nvidia", [{"nvidia.com/gpu.memory": "15360"}, {}, {"nvidia.com/gpu.memory": "24576"}], 24 * GIB),
        ("amd", [{"amd.com/gpu.vram": "192G"}], 192 * GIB),
        ("ascend", [{"mind-cluster/npu-chip-memory": "64G"}], 64 * GIB),
        ("amd", [{"nvidia.com/gpu.memory": "24576"}, {"amd.com/gpu.vram": "much"}], None),
    ],
)
def test_node_labels(kind, nodes, expected):
    assert labelled_memory(kind, nodes) == expected
