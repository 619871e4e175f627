"""Two random adapters of the tests' real model, and what peft itself writes under each."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from testbed import cache, engines, lora, model
from testbed.shell import run
from tests.support.tiny_models import PROGRAMS

# Longer than a block of any engine's KV cache, so that a prefix is there to be reused.
PROMPT = f"Days: {', '.join(map(str, range(40)))}.\n\nOnce upon a time, in a lighthouse by the sea, there"
TOKENS = 12
LAYERS = {1: lora.LAYERS, 2: 20}  # by seed: the second has no tensors for the last layers that it targets


class FineTunes(NamedTuple):
    folders: list[Path]
    base_text: str
    texts: list[str]


def fine_tunes():
    def build(target):
        folders = [
            lora.write_adapter(target / str(n), seed=n, layers=layers, spread=0.1) for n, layers in LAYERS.items()
        ]
        env = os.environ | engines.ENVIRONMENT["transformers"]
        arguments = (model.folder(), PROMPT, str(TOKENS), *folders)
        printed = run(engines.python_for("transformers"), PROGRAMS / "peft_replies.py", *arguments, env=env)
        (target / "texts.json").write_text(printed.splitlines()[-1])

    built = cache.built("fine-tunes", [Path(__file__), Path(lora.__file__), PROGRAMS / "peft_replies.py"], build)
    base_text, *texts = json.loads((built / "texts.json").read_text())
    assert len({base_text, *texts}) == 3, "the adapters must tell themselves apart"
    return FineTunes([built / "1", built / "2"], base_text, texts)


def greedy_text(client, name):
    asked = {"model": name, "prompt": PROMPT, "temperature": 0, "max_tokens": TOKENS}
    return client.post("/completions", body=asked, cast_to=object)["choices"][0]["text"]
