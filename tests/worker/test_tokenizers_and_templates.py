"""What a model's folder may hold, and what the worker says when it cannot use it."""

import json
import subprocess
import sys

import pytest
import sentencepiece

from tests.support.toy_model import TEMPLATE, toy_worker, write_folder
from textgen_runtime.engines.failures import explain_exit


def rendered(folder, **fields):
    with toy_worker(folder) as worker:
        reply = worker.http.post("/tokenize", json={"messages": [{"role": "user", "content": "Hi"}], **fields}).json()
        return reply.get("error") or worker.http.post("/detokenize", json=reply).json()["prompt"]


def test_a_lone_tokenizer_model_will_do(tmp_path):
    (tmp_path / "config.json").write_text('{"eos_token_id": 2}')
    with (tmp_path / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["the sea is salty", "the sky is blue"]),
            model_writer=file,
            model_type="bpe",
            vocab_size=290,
            byte_fallback=True,
            minloglevel=2,
        )
    reference = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "tokenizer.model"))
    with toy_worker(tmp_path) as worker:
        tokens = worker.http.post("/tokenize", json={"prompt": "the sea 海</s>"}).json()["tokens"]
        assert tokens == [1, *reference.encode("the sea 海"), 2]
        assert worker.http.post("/detokenize", json={"tokens": tokens[1:-1]}).json() == {"prompt": "the sea 海"}
        answer = worker.choice(prompt="the", max_tokens=20, structured_outputs={"grammar": 'root ::= " the 海"'})
        assert answer["text"] == " the 海"
        assert worker.choice(prompt="the", logit_bias={2: 100})["finish_reason"] == "stop"

    # Llama 2's template names its two markers, which no file but tokenizer.model spells here.
    (tmp_path / "chat_template.jinja").write_text("{{ bos_token + messages[0].content + eos_token }}")
    assert rendered(tmp_path) == "<s> Hi</s>"
    (tmp_path / "config.json").write_text("{}")
    with toy_worker(tmp_path) as worker:
        assert worker.choice(prompt="the", logit_bias={2: 100})["finish_reason"] == "stop"


def test_a_template_has_the_helpers_of_transformers(tmp_path):
    template = (
        "{% for m in messages %}\n  {% generation %}{{ m.tool_calls[0].function.arguments | tojson }}"
        "{% endgeneration %}{% break %}{% endfor %}{{ eos_token }}{{ strftime_now('%Y') | length }}{{ mood }}"
    )
    called = {
        "role": "assistant",
        "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": '{"b":"<海>","a":1}'}}],
    }
    text = rendered(write_folder(tmp_path, template), messages=[called, called], chat_template_kwargs={"mood": "!"})
    assert text == '{"b": "<海>", "a": 1}<|im_end|>4!'


def test_templates_by_name_and_in_a_file_of_their_own(tmp_path):
    write_folder(tmp_path, [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}])
    assert (rendered(tmp_path), rendered(tmp_path, tools=[{}])) == ("plain", "tools")
    (tmp_path / "chat_template.jinja").write_text("own file")
    assert rendered(tmp_path) == "own file"


@pytest.mark.parametrize("begun", ["Hi", "Hi \n", "<", "end"])
@pytest.mark.parametrize("trims", [False, True])
def test_a_last_message_can_be_continued(tmp_path, begun, trims):
    folder = write_folder(tmp_path, TEMPLATE.replace("m.content", "m.content | trim") if trims else TEMPLATE)
    text = rendered(folder, messages=[{"role": "assistant", "content": begun}], continue_final_message=True)
    assert text == "<|im_start|>assistant\n" + (begun.strip() if trims else begun)


@pytest.mark.parametrize(
    ("template", "begun"), [(TEMPLATE, ""), ("{{ messages[0].role }}", "a")], ids=["empty", "left out"]
)
def test_a_last_message_that_shows_no_text_cannot_be_continued(tmp_path, template, begun):
    messages = [{"role": "assistant", "content": begun}]
    error = rendered(write_folder(tmp_path, template), messages=messages, continue_final_message=True)
    assert "a last message that has text" in error["message"]


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_template_that_refuses_or_reaches_out_is_a_400(tmp_path, template, said):
    error = rendered(write_folder(tmp_path, template))
    assert (error["code"], said in error["message"]) == (400, True)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("tokenizer.json", None, "neither tokenizer.json nor tokenizer.model"),
        ("tokenizer.json", "{", "tokenizer.json cannot be read"),
        ("tokenizer_config.json", json.dumps({"chat_template": "{% if %}"}), "model.chatTemplate"),
    ],
)
def test_a_folder_that_cannot_serve_is_explained_before_any_framework_loads(tmp_path, name, content, said):
    path = write_folder(tmp_path) / name
    path.write_text(content) if content else path.unlink()
    command = [sys.executable, "-m", "textgen_runtime.worker", "--backend=transformers", f"--model={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True)
    failure = explain_exit(done.returncode, done.stderr)
    assert (done.returncode, failure.reason, said in failure.message) == (1, "WorkerCannotStart", True)
    assert "Traceback" not in done.stderr
