import json

import pytest

from tests.support import templates
from textgen_runtime.config.errors import SpecError
from textgen_runtime.weights import WeightsError

BERT = {"architectures": ["BertModel"], "model_type": "bert"}
RERANKER = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "LABEL_0"}}
BITSANDBYTES = {"quantization_config": {"quant_method": "bitsandbytes"}}
CHATS = {"chat_template.jinja": templates.template()}
SGLANG = {"name": "sglang"}
MISTRAL = {
    "params.json": {"dim": 5120, "n_layers": 40, "n_heads": 32, "n_kv_heads": 8, "head_dim": 128},
    "consolidated.safetensors": "weights",
    "tekken.json": {"config": {"version": "v13"}, "special_tokens": [{"token_str": "[THINK]"}]},
}
ONLY_MISTRAL = MISTRAL | dict.fromkeys(["config.json", "tokenizer.json", "model.safetensors"])


def pooled(mode):
    return {
        "modules.json": [],
        "1_Pooling/config.json": {"pooling_mode_max_tokens": False, f"pooling_mode_{mode}": True},
    }


@pytest.mark.parametrize(
    ("files", "config", "sections", "task", "flag"),
    [
        ({}, {}, {}, "generate", "--enable-prompt-tokens-details"),
        ({}, {}, {"engine": SGLANG}, "generate", "--enable-cache-report"),
        ({}, {"architectures": ["ChatGLMModel"]}, {}, "generate", "--max-model-len=auto"),
        (CHATS, {"architectures": ["UltravoxModel"], "audio_config": {}}, {}, "generate", "--max-model-len=auto"),
        (CHATS, {"architectures": ["Qwen3Model"]}, {}, "embed", "--runner=pooling"),
        ({}, {}, {"task": "embed"}, "embed", "--runner=pooling"),
        (pooled("lasttoken"), {}, {"engine": SGLANG}, "embed", "--is-embedding"),
        (pooled("lasttoken"), {}, {"task": "generate"}, "generate", "--runner=generate"),
        (pooled("cls_token"), BERT, {"engine": SGLANG}, "embed", "--disable-radix-cache"),
        ({}, RERANKER, {"engine": SGLANG}, "rerank", "--chunked-prefill-size=-1"),
        ({}, RERANKER, {}, "rerank", "--runner=pooling"),
    ],
)
def test_the_task(resolved, flags, files, config, sections, task, flag):
    told = json.loads(resolved(files, config=config, **sections).server_config("http://e", "/w").dump())

    assert told.get("task") == (None if task == "generate" else task)
    assert flag in flags(files, config=config, **sections)


@pytest.mark.parametrize(("engine", "images"), [("vllm", True), ("transformers", False)])
def test_images_need_a_model_and_an_engine_that_take_them(resolved, engine, images):
    def told(config):
        return resolved(config=config, engine={"name": engine}).server_config("http://e", "/w").images

    assert (told({"vision_config": {"depth": 2}}), told({})) == (images, False)


@pytest.mark.parametrize(
    ("files", "config", "sections", "words"),
    [
        ({"tokenizer.json": None, "tokenizer_config.json": {}}, {}, {}, "has no tokenizer"),
        ({}, {"architectures": ["WhisperForConditionalGeneration"]}, {}, "Whisper.* transcribes speech"),
        ({}, {"architectures": ["T5ForConditionalGeneration"], "is_encoder_decoder": True}, {}, "T5.* encoder-decoder"),
        (
            {},
            {"architectures": ["BertForTokenClassification"]},
            {"engine": {"extraArgs": ["--override-generation-config={}"]}},
            "is a classifier",
        ),
        ({}, RERANKER | {"id2label": dict.fromkeys("012")}, {}, "with 3 labels"),
        ({}, BERT, {"task": "generate"}, "spec.task: BertModel cannot generate"),
        ({}, {}, {"task": "rerank"}, "spec.task: Qwen2ForCausalLM cannot rerank"),
        ({}, BERT, {"engine": {"name": "transformers"}}, "made to embed"),
        ({}, BERT, {"generation": {"defaults": {"temperature": 0}}}, "generation.defaults: does not apply"),
        (pooled("mean_tokens"), BERT, {"engine": SGLANG}, "pools by mean, and sglang would only pool by cls"),
        (pooled("cls_token") | {"2_Dense/config.json": {}}, BERT, {"engine": SGLANG}, "then projects"),
        ({}, BITSANDBYTES, {}, "vllm 0.32.0 cannot load bitsandbytes"),
        ({}, {}, {"engine": {"quantization": "bitsandbytes"}}, "spec.engine.quantization"),
        ({}, {}, {"accelerator": {"type": "ascend", "arch": "310p"}, "engine": {"dtype": "bfloat16"}}, "no bfloat16"),
        (ONLY_MISTRAL, {}, {"model": {"chatTemplate": "x"}}, "spec.model.chatTemplate"),
        (MISTRAL | {"tokenizer.json": None}, {}, {"engine": {"name": "transformers"}}, "Mistral's own"),
        ({"model.safetensors": None, "model_index.json": {}}, {}, {}, "diffusion"),
        ({"model.safetensors": None, "refs/main": "0a1b"}, {}, {}, "add /snapshots/COMMIT"),
        (
            {"model.safetensors": None, "8b/config.json": {}, "8b/model.safetensors": "x"},
            {},
            {},
            "add /8b to model.uri",
        ),
    ],
)
def test_what_cannot_be_served_is_named(resolved, files, config, sections, words):
    with pytest.raises((SpecError, WeightsError), match=words):
        resolved(files, config=config, **sections)


@pytest.mark.parametrize(
    "engine", [{"image": "vllm/vllm-openai-cpu:v0.26.0"}, {"image": "own/vllm-openai-cpu:v0.32.0"}, SGLANG]
)
def test_bitsandbytes_is_left_to_an_image_that_may_have_it(flags, engine):
    assert "--quantization=bitsandbytes" in flags(config=BITSANDBYTES, engine=engine | {"quantization": "bitsandbytes"})


def test_a_310p_gets_float16(flags):
    assert "--dtype=float16" in flags(accelerator={"type": "ascend", "arch": "310p"})


@pytest.mark.parametrize(
    "files", [ONLY_MISTRAL, MISTRAL | {"tokenizer.json": None}], ids=["alone", "no tokenizer.json"]
)
def test_mistrals_own_layout(resolved, flags, files):
    assert resolved(files).engine.settings.profile.layout == "mistral"
    assert "--tokenizer-mode=mistral" in flags(files)
    assert resolved(files, engine=SGLANG).engine.settings.parsers == ("mistral", "mistral")


@pytest.mark.parametrize(("version", "parser"), [("v3", "mistral"), ("v13", None)])
def test_vllm_gets_no_parser_that_would_fail_every_request(resolved, version, parser):
    files = ONLY_MISTRAL | {"tekken.json": {"config": {"version": version}}}

    assert resolved(files).engine.settings.parsers == (parser, None)


@pytest.mark.parametrize(
    ("tokenizer", "parser"),
    [({"tekken.json": {"config": {"version": "v3"}}}, None), ({"tokenizer.model.v3": "x"}, "mistral")],
)
def test_sglang_gets_no_parser_that_would_lose_an_early_mistrals_calls(resolved, tokenizer, parser):
    files = ONLY_MISTRAL | {"tekken.json": None} | tokenizer

    assert resolved(files, engine=SGLANG).engine.settings.parsers == (parser, None)


def test_a_mistral_base_model_runs_on_the_worker(resolved):
    assert resolved({"tokenizer.model.v3": "x"}, engine={"name": "transformers"}).engine.settings.parsers == (
        None,
        None,
    )


def test_mistrals_files_beside_those_of_transformers_are_passed_over(flags):
    found = flags(MISTRAL | {"chat_template.jinja": templates.template(templates.MISTRAL)})

    assert {"--tokenizer-mode=hf", "--config-format=hf", "--load-format=hf", "--tool-call-parser=mistral"} <= found


def test_an_index_of_over_32_mib_is_read(resolved):
    tensors = dict.fromkeys((f'{"layers." * 100}"{number}' for number in range(50_000)), "model-1.safetensors")
    files = {
        "model.safetensors": None,
        "model-1.safetensors": "x",
        "model.safetensors.index.json": {"weight_map": tensors},
    }

    assert resolved(files).engine.settings.task == "generate"
    with pytest.raises(WeightsError, match=r"names 'model-2\.safetensors'"):
        resolved(files | {"model.safetensors.index.json": {"weight_map": {'a":"b': "model-2.safetensors"}}})
