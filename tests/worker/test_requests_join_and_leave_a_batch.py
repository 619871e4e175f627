"""A reply does not depend on its company, and memory is the pool of blocks and no more."""

import random
import tracemalloc
from unittest.mock import Mock

import pytest

from tests.support.toy_model import END, ToyModel
from textgen_runtime.worker.decoding.generation import Generation, Task
from textgen_runtime.worker.decoding.guide import Guide, Guides
from textgen_runtime.worker.decoding.sampling import Sampling
from textgen_runtime.worker.decoding.scheduler import ModelFailed, Scheduler


class Asked:
    def __init__(self, scheduler, tokenizer, prompt, max_tokens, **task):
        self.pieces = []
        self.generation = Generation(Task(prompt=prompt, max_tokens=max_tokens, **task), tokenizer, self.pieces.append)
        scheduler.submit(self.generation)


def finish(scheduler):
    for _ in range(10_000):
        if not (scheduler.running or scheduler.waiting):
            assert scheduler.cache_usage == 0
            return
        scheduler.step()
    pytest.fail("the requests never end")


@pytest.mark.parametrize(
    ("limits", "preempts"),
    [
        ({}, False),
        ({"batch": 2}, False),
        ({"context": 64, "blocks": 16}, True),
        ({"context": 64, "blocks": 16, "prefill_chunk": 1}, True),
        ({"context": 64, "blocks": 64, "block_size": 1, "prefill_chunk": 64}, True),
        ({"context": 64, "blocks": 3, "block_size": 64}, False),
    ],
    ids=["roomy", "two-rows", "tight", "tight-in-chunks", "tight-whole-prompts", "a-block-each"],
)
def test_each_reply_is_what_it_would_be_alone(tokenizer, limits, preempts):
    chance = random.Random(1)
    tasks = [
        {
            "prompt": [chance.randrange(2, 200) for _ in range(chance.randint(1, 24))],
            "max_tokens": chance.randint(1, 40),
            "sampling": Sampling(temperature=seed % 3, seed=seed, top_k=seed % 4 * 20, repetition_penalty=1.2),
            "logprobs": 1,
            "score_prompt": seed % 2 == 0,
        }
        for seed in range(16)
    ]
    model = ToyModel(tokenizer, **limits)
    crowded, together = Scheduler(model), []
    for task in tasks:
        together.append(Asked(crowded, tokenizer, **task))
        for _ in range(chance.randrange(3)):
            crowded.step()
    finish(crowded)
    assert max(model.batches) > 1
    assert bool(crowded.totals.preemptions) == preempts

    for task, asked in zip(tasks, together, strict=True):
        quiet = Scheduler(ToyModel(tokenizer))
        alone = Asked(quiet, tokenizer, **task)
        finish(quiet)
        assert asked.pieces == alone.pieces
        assert len(asked.pieces[0].tokens) == task["max_tokens"]


def test_a_short_request_does_not_wait_for_a_long_one(tokenizer):
    scheduler = Scheduler(ToyModel(tokenizer))
    long = Asked(scheduler, tokenizer, [5], 400)
    scheduler.step()
    short = Asked(scheduler, tokenizer, [6], 3)
    for _ in range(3):
        scheduler.step()
    assert (len(short.pieces), len(long.pieces)) == (1, 0)


def test_a_long_prompt_does_not_stall_a_stream(tokenizer):
    scheduler = Scheduler(ToyModel(tokenizer, context=4096, blocks=2048, prefill_chunk=512))
    stream = Asked(scheduler, tokenizer, [5], 400, stream=True)
    scheduler.step()
    before, long = len(stream.pieces), Asked(scheduler, tokenizer, [6] * 4000, 1)
    while not long.pieces:
        scheduler.step()
    assert len(stream.pieces) - before == 8


def test_a_slow_grammar_takes_a_quarter_of_the_time_in_company_and_all_of_it_alone(tokenizer, monkeypatch):
    model, advance = ToyModel(tokenizer), Guide.advance
    guide = Guides(tokenizer, model.limits.vocabulary, [END]).compile('root ::= "z"+')
    slow_tokens = []

    def clock():
        """A step takes one second, and a token under the grammar ten more."""
        return len(model.batches) + 10 * len(slow_tokens)

    monkeypatch.setattr(Guide, "advance", lambda self, token: (slow_tokens.append(token), advance(self, token)))
    monkeypatch.setattr("textgen_runtime.worker.decoding.scheduler.time", Mock(monotonic=clock, thread_time=clock))
    scheduler = Scheduler(model)
    quick, slow = Asked(scheduler, tokenizer, [5], 300), Asked(scheduler, tokenizer, [6], 50, guide=guide)
    while not quick.pieces:
        scheduler.step()
    assert 10 * len(slow_tokens) / clock() == pytest.approx(0.25, abs=0.02)

    for _ in range(50 - len(slow_tokens)):
        scheduler.step()
    assert slow.pieces[0].text == "z" * 50


def test_a_request_that_fills_the_whole_pool_is_not_starved_by_later_ones(tokenizer):
    scheduler = Scheduler(ToyModel(tokenizer, context=64, blocks=16))
    Asked(scheduler, tokenizer, [5], 10)
    large = Asked(scheduler, tokenizer, [6] * 63, 1)
    for _ in range(20):
        Asked(scheduler, tokenizer, [7], 10)
        scheduler.step()
    assert large.pieces


def test_a_request_that_waits_holds_little_more_than_its_prompt(tokenizer):
    scheduler, prompt = Scheduler(ToyModel(tokenizer)), random.Random(1).choices(range(200), k=10_000)
    tracemalloc.start()
    Asked(scheduler, tokenizer, prompt, 1, sampling=Sampling(no_repeat_ngram_size=64))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 100 * len(prompt)


def test_a_cancelled_request_frees_its_place_whether_it_runs_or_waits(tokenizer):
    scheduler = Scheduler(ToyModel(tokenizer, batch=1))
    running, waiting = (Asked(scheduler, tokenizer, [5], 400) for _ in range(2))
    scheduler.step()
    assert (len(scheduler.running), len(scheduler.waiting)) == (1, 1)
    running.generation.cancelled = waiting.generation.cancelled = True
    scheduler.step()
    assert (scheduler.running, len(scheduler.waiting), scheduler.cache_usage) == ([], 0, 0)
    assert waiting.generation.generated == 0


def test_one_failing_request_harms_no_other_but_a_dead_model_ends_the_worker(tokenizer):
    model = ToyModel(tokenizer)
    scheduler = Scheduler(model)

    def picky(tokens):
        if tokens[0] == 13:
            raise RuntimeError("device lost")
        return model.noise(tokens) * (float("nan") if tokens[0] == 14 else 1)

    model.logits_after = picky
    crashing, broken, sound = (Asked(scheduler, tokenizer, [token], 5) for token in (13, 14, 15))
    finish(scheduler)
    assert "device lost" in str(crashing.pieces[0])
    assert "engine.dtype" in str(broken.pieces[0])
    assert sound.pieces[0].finish == "length"

    # As when a client retries, or asks for several choices.
    sound, *_ = (Asked(scheduler, tokenizer, [token], 5) for token in (15, 13, 13, 13, 13))
    finish(scheduler)
    assert sound.pieces[0].finish == "length"

    model.logits_after = lambda _: picky([13])
    for _ in range(3):
        Asked(scheduler, tokenizer, [15], 5)
    with pytest.raises(ModelFailed, match="device lost"):
        scheduler.run()
