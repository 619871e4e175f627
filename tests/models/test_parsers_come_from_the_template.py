import pytest

from tests.support import templates as written
from tests.support.templates import template, with_past_thoughts
from textgen_runtime.config.errors import SpecError
from textgen_runtime.engines import launcher_for
from textgen_runtime.engines.launch import Version
from textgen_runtime.models.formats import formats_of
from textgen_runtime.models.profile import Profile
from textgen_runtime.models.rendering import render_samples
from textgen_runtime.weights import template_process

QWEN3 = template(written.HERMES, written.THINKS_UNLESS_TOLD)
INSTRUCT = template(written.HERMES, written.ONLY_STRIPS)


def parsers(text, engine, model_type=None):
    tools, reasoning = formats_of(text, render_samples(text, text), model_type)
    found = launcher_for(engine).parsers_for(Profile(tool_formats=tools, reasoning_formats=reasoning), Version(9, 0))
    return " ".join(name or "-" for name in found)


@pytest.mark.parametrize(
    ("call", "opening", "vllm", "sglang", "worker"),
    [
        pytest.param("", "", "- -", "- -", "- -", id="SmolLM2"),
        pytest.param(written.HERMES, "", "hermes -", "qwen -", "hermes -", id="Hermes-3"),
        pytest.param(written.HERMES, written.ONLY_STRIPS, "hermes -", "qwen -", "hermes -", id="Qwen3-Instruct"),
        pytest.param(
            written.HERMES, written.THINKS_UNLESS_TOLD, "hermes qwen3", "qwen qwen3", "hermes qwen3", id="Qwen3"
        ),
        pytest.param(
            written.HERMES, written.ALWAYS, "hermes deepseek_r1", "qwen qwen3-thinking", "hermes deepseek_r1", id="QwQ"
        ),
        pytest.param(
            written.XML, written.OPENS_UNLESS_TOLD, "qwen3_coder qwen3", "qwen3_coder qwen3", "- qwen3", id="Qwen3.5"
        ),
        pytest.param(
            written.XML,
            written.ON_REQUEST,
            "qwen3_coder deepseek_v3",
            "qwen3_coder deepseek-v3",
            "- qwen3",
            id="a small Qwen3.5",
        ),
        pytest.param(
            written.XML,
            written.OPENS_UNLESS_TOLD + "{# truncate_history_thinking #}",
            "qwen3_coder nemotron_v3",
            "qwen3_coder nemotron_3",
            "- qwen3",
            id="Nemotron 3",
        ),
        pytest.param(written.ARG_TAGS, written.OPENS_UNLESS_TOLD, "glm47 glm45", "glm47 glm45", "- qwen3", id="GLM-5"),
        pytest.param(
            written.DEEPSEEK,
            written.ALWAYS,
            "deepseek_v3 deepseek_r1",
            "deepseekv3 deepseek-r1",
            "- deepseek_r1",
            id="R1",
        ),
        pytest.param(written.KIMI, "", "kimi_k2 -", "kimi_k2 -", "- -", id="Kimi K2"),
        pytest.param(
            written.MINIMAX,
            written.ALWAYS,
            "minimax_m2 minimax_m2",
            "minimax-m2 minimax",
            "- deepseek_r1",
            id="MiniMax",
        ),
        pytest.param(written.GEMMA, "", "gemma4 gemma4", "gemma4 gemma4", "- -", id="Gemma 4"),
        pytest.param(written.LLAMA, "", "llama3_json -", "llama3 -", "- -", id="Llama 3.1"),
        pytest.param(written.PYTHONIC, "", "llama4_pythonic -", "pythonic -", "- -", id="Llama 4"),
        pytest.param(written.MISTRAL, "", "mistral -", "mistral -", "- -", id="Mistral"),
        pytest.param(written.MISTRAL_LIST, "", "mistral -", "mistral -", "- -", id="Mistral 7B"),
        pytest.param(written.MISTRAL_LIST.replace("] [", "]["), "", "mistral -", "- -", "- -", id="Mistral Nemo"),
        pytest.param(written.HARMONY, "", "- -", "gpt-oss gpt-oss", "- -", id="Harmony"),
        pytest.param(written.HARMONY.replace(">json", "> json"), "", "- -", "- gpt-oss", "- -", id="nearly Harmony"),
        pytest.param("", "{# <|tool|><|/tool|> #}", "- -", "- -", "- -", id="Phi-4-mini"),
        pytest.param(
            written.LLAMA.replace("<|eot_id|>", "<|header_start|>"), "", "- -", "- -", "- -", id="Llama 4 in JSON"
        ),
        pytest.param("", written.THINKS_UNLESS_SYSTEM_SAYS, "- qwen3", "- qwen3", "- qwen3", id="/no_think"),
        pytest.param("<tool_call>{{ call.name }} arguments tools", "", "- -", "- -", "- -", id="a new format"),
    ],
)
def test_each_engine_gets_its_parsers(call, opening, vllm, sglang, worker):
    found = [parsers(template(call, opening), engine) for engine in ("vllm", "sglang", "transformers")]

    assert found == [vllm, sglang, worker]


def test_the_architecture_decides_where_the_template_cannot():
    assert parsers("", "vllm", "deepseek_v4") == "deepseek_v4 deepseek_v4"
    assert parsers("", "vllm", "deepseek_v3") == "- -"
    for opening in (written.ALWAYS, written.ONLY_STRIPS):
        distilled = template(written.DEEPSEEK, f"<｜Assistant｜>{written.ONLY_STRIPS}{opening}")
        assert parsers(distilled, "vllm", "qwen2") == "- deepseek_r1"


@pytest.mark.parametrize(
    ("opening", "parser"),
    [
        pytest.param("", "-", id="V3"),
        pytest.param(written.ONLY_STRIPS, "deepseek_r1", id="R1-0528"),
        pytest.param("</think>", "-", id="a prompt that always closes the thought"),
    ],
)
def test_r1_is_told_from_v3_though_it_opens_no_thought(opening, parser):
    text = template(written.DEEPSEEK, f"<｜Assistant｜>{opening}")

    assert parsers(text, "vllm", "deepseek_v3") == f"deepseek_v3 {parser}"


def test_deepseeks_sparse_architecture_under_its_older_template_suits_each_engine():
    older = template(written.DEEPSEEK.replace("function<｜tool▁sep｜>", "{{ call.name }}<｜tool▁sep｜>"))

    assert parsers(older, "vllm", "deepseek_v32") == "deepseek_v32 deepseek_v3"
    assert parsers(older, "sglang", "deepseek_v32") == "deepseekv31 deepseek-v3"
    assert parsers("", "sglang", "deepseek_v32") == "deepseekv32 deepseek-v3"


def test_a_model_that_may_never_think_gets_only_a_parser_that_presumes_no_thought():
    shared = with_past_thoughts(template(written.LFM))

    assert [parsers(shared, engine) for engine in ("vllm", "sglang", "transformers")] == ["lfm2 -", "lfm2 flint", "- -"]
    assert parsers(template(written.LFM), "sglang") == "lfm2 -"
    assert parsers(with_past_thoughts(INSTRUCT), "sglang") == "qwen -"


@pytest.mark.parametrize("path", ["base-models/thinking", "snapshots/0a1b2c", "Qwen/Qwen3-Coder-Instruct"])
def test_the_path_says_nothing(resolved, path):
    def found(text):
        return resolved(
            {"chat_template.jinja": text}, config={"model_type": "qwen3"}, path=path
        ).engine.settings.parsers

    assert (found(QWEN3), found(INSTRUCT)) == (("hermes", "qwen3"), ("hermes", None))


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": {"chat_template": INSTRUCT}},
        {"tokenizer_config.json": {"chat_template": {"default": INSTRUCT}}},
        {"chat_template.json": {"chat_template": INSTRUCT}},
        {"chat_template.jinja": template(), "additional_chat_templates/tool_use.jinja": INSTRUCT},
        {"tokenizer_config.json": {"chat_template": [{"name": "tool_use", "template": INSTRUCT}, 7]}},
    ],
)
def test_a_template_is_found_wherever_transformers_keeps_it(resolved, files):
    assert resolved(files).engine.settings.parsers.tool == "hermes"


def test_the_spec_wins(resolved):
    files = {"chat_template.jinja": QWEN3}

    assert resolved(files, engine={"toolParser": "xlam", "reasoningParser": "none"}).engine.settings.parsers == (
        "xlam",
        None,
    )
    assert resolved(files, model={"chatTemplate": template(written.XML)}).engine.settings.parsers == (
        "qwen3_coder",
        None,
    )


@pytest.mark.parametrize(("tag", "parser"), [("v0.32.0", "ling3"), ("v0.23.0", "glm45"), ("nightly", "glm45")])
def test_an_older_engine_gets_only_a_parser_that_it_has(resolved, tag, parser):
    ling = {"chat_template.jinja": template(written.ARG_TAGS, "<role>ASSISTANT</role>")}

    assert resolved(ling, engine={"image": f"vllm:{tag}"}).engine.settings.parsers.tool == parser


@pytest.mark.parametrize(
    "text",
    [
        "{% if",
        "{{ raise_exception('no') }}",
        "{{ messages[0].content }}{{ 'x' * 10**10 }}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
        "{{ cycler.__init__.__globals__.open('FILE', 'w') }}",
    ],
)
def test_a_broken_or_greedy_template_gives_no_parser_and_does_no_harm(resolved, tmp_path, text):
    found = resolved({"chat_template.jinja": text.replace("FILE", str(tmp_path / "written"))})

    assert (found.engine.settings.parsers, (tmp_path / "written").exists()) == ((None, None), False)


def test_a_template_that_never_ends_is_refused_unless_the_spec_replaces_it(resolved, monkeypatch):
    endless = {"chat_template.jinja": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"}

    assert resolved(endless, model={"chatTemplate": INSTRUCT}).engine.settings.parsers.tool == "hermes"
    monkeypatch.setattr(template_process, "_CPU_SECONDS", 1)
    with pytest.raises(SpecError, match=r"does not finish.*model\.chatTemplate"):
        resolved(endless)
