"""The real worker over a model without weights, whose next token a test decides."""

import json
import threading
from contextlib import contextmanager

import httpx
import numpy as np
import tokenizers

from textgen_runtime.worker.api.app import App
from textgen_runtime.worker.api.listener import listening
from textgen_runtime.worker.api.text_side import TextSide
from textgen_runtime.worker.backend import Limits
from textgen_runtime.worker.decoding.scheduler import Scheduler

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{{ opening }}{% endif %}"
)
END, START = 0, 1
_WORDS = 'the sea is salty and the sky is blue {"name": "weather"} abx item-12 ab ba'


def write_folder(folder, template=TEMPLATE, **generation):
    """A byte-level tokenizer with a few merges, so that tokens straddle characters and stop strings."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<|im_end|>", "<|im_start|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([_WORDS], trainer)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text("{}")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": END, **generation}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>", "chat_template": template}))
    return folder


class ToyModel:
    """Reads each row back from its blocks, so a wrong block table changes the reply as it would a real model's."""

    def __init__(self, tokenizer, **limits):
        self.tokenizer = tokenizer
        usual = {"context": 512, "batch": 8, "blocks": 256, "block_size": 4, "prefill_chunk": 16}
        self.limits = Limits(vocabulary=len(tokenizer.pieces) + 3, **usual | limits)
        self.logits_after = self.noise
        self.batches = []
        self._pool = np.full((self.limits.blocks, self.limits.block_size), -1)

    def noise(self, tokens):
        logits = np.random.default_rng(tokens).normal(size=self.limits.vocabulary)
        logits[[END, *self.tokenizer.added.values()]] = -30
        return logits

    def say(self, text):
        """From now on, prefer this reply to any prompt, and then the end."""
        script = [*self.tokenizer.encode(text, add_special_tokens=False), END]
        first = []

        def scripted(tokens):
            first[:] = first or [len(tokens)]
            logits = self.noise(tokens)
            logits[script[min(max(len(tokens) - first[0], 0), len(script) - 1)]] = 50
            return logits

        self.logits_after = scripted

    def warm_up(self):
        pass

    def prefill(self, row, *, every_position=False):
        assert len(row.tokens) - row.start <= self.limits.prefill_chunk
        tokens = self._through_pool(row)
        ends = range(row.start + 1, len(tokens) + 1) if every_position else [len(tokens)]
        return np.array([self.logits_after(tokens[:end]) for end in ends], np.float32)

    def decode(self, rows):
        assert len(rows) <= self.limits.batch
        assert all(row.start == len(row.tokens) - 1 for row in rows)
        self.batches.append(len(rows))
        return np.array([self.logits_after(self._through_pool(row)) for row in rows], np.float32)

    def _through_pool(self, row):
        assert len(row.tokens) <= self.limits.context
        size = self.limits.block_size
        for position in range(row.start, len(row.tokens)):
            self._pool[row.blocks[position // size], position % size] = row.tokens[position]
        return self._pool[row.blocks].flatten()[: len(row.tokens)].tolist()


class Worker:
    def __init__(self, model, scheduler, url):
        self.model, self.scheduler, self.url = model, scheduler, url
        self.http = httpx.Client(base_url=url, timeout=60, verify=False)  # loading the roots takes most of a test

    def post(self, **fields):
        """Chat, unless there is a prompt."""
        if "prompt" in fields:
            return self.http.post("/v1/completions", json={"temperature": 0, **fields})
        body = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, **fields}
        return self.http.post("/v1/chat/completions", json=body)

    def choice(self, **fields):
        reply = self.post(**fields)
        assert reply.status_code == 200, reply.text
        return reply.json()["choices"][0]

    def events(self, **fields):
        *lines, last = filter(None, self.post(stream=True, **fields).content.split(b"\n"))
        assert last == b"data: [DONE]"
        return [json.loads(line.removeprefix(b"data: ")) for line in lines]


@contextmanager
def toy_worker(folder, *, tools=False, reasoning=False, **limits):
    text_side = TextSide(folder, None, tools=tools, reasoning=reasoning)
    model = ToyModel(text_side.tokenizer, **limits)
    scheduler = Scheduler(model)
    loop = threading.Thread(target=scheduler.run, daemon=True)
    with listening(App(text_side, scheduler, model="toy", engine="transformers"), "127.0.0.1", 0) as port:
        loop.start()
        worker = Worker(model, scheduler, f"http://127.0.0.1:{port}")
        try:
            yield worker
        finally:
            worker.http.close()
            scheduler.stop()
            loop.join(30)
