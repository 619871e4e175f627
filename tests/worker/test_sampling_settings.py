"""Each setting changes the tokens as its definition says."""

from unittest import mock

import numpy as np
import pytest

from tests.support.toy_model import END, toy_worker, write_folder
from textgen_runtime.worker.decoding.sampling import BAN, Sampler, Sampling

CHANCES = np.array([0.05, 0.5, 0.15, 0.3])


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, CHANCES**2),
        ({"top_k": 2}, [0, 0.5, 0, 0.3]),
        ({"top_k": 99}, CHANCES),
        ({"top_p": 0.81}, [0, 0.5, 0.15, 0.3]),
        ({"top_p": 0.79}, [0, 0.5, 0, 0.3]),
        ({"top_p": 1e-9}, [0, 1, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
        ({"min_p": 0.2}, [0, 0.5, 0.15, 0.3]),
        ({"min_p": 1}, [0, 1, 0, 0]),
    ],
    ids=str,
)
def test_tokens_are_drawn_with_the_right_chances(settings, weights):
    sampler, scores = Sampler(Sampling(seed=0, **settings), [0]), np.log(CHANCES).astype(np.float32)
    drawn = np.bincount([sampler.draw(scores) for _ in range(2000)], minlength=4) / 2000
    assert drawn == pytest.approx(np.divide(weights, sum(weights)), abs=0.03)
    assert not drawn[np.equal(weights, 0)].any()


@pytest.mark.parametrize("allowed", [[1, 1, 1, 0], [1, 0, 1, 1], [1, 1, 1, 1]], ids=str)
@pytest.mark.parametrize("settings", [{}, {"top_k": 2}, {"top_p": 0.81}, {"min_p": 0.2, "temperature": 0.7}], ids=str)
def test_a_constraint_gives_the_chances_of_masking_first_with_fewer_masks(settings, allowed):
    sampler, scores = Sampler(Sampling(seed=0, **settings), [0]), np.log(CHANCES).astype(np.float32)
    mask = mock.Mock(return_value=np.array(allowed, bool))
    drawn = np.bincount([sampler.draw_allowed(scores, allowed.__getitem__, mask) for _ in range(3000)], minlength=4)
    expected = np.bincount([sampler.draw(np.where(allowed, scores, -np.inf)) for _ in range(3000)], minlength=4)
    assert drawn == pytest.approx(expected, abs=120)
    assert not drawn[expected == 0].any()
    if allowed[CHANCES.argmax()]:
        assert mask.call_count < 1600


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"repetition_penalty": 2}, [1, -4, 1, 2]),
        ({"presence_penalty": 1}, [2, -3, 1, 2]),
        ({"frequency_penalty": 1}, [2, -4, 1, 2]),
        ({"logit_bias": {3: 5}}, [2, -2, 2, 7]),
        ({"no_repeat_ngram_size": 1}, [2 - BAN, -2 - BAN, 2 - BAN, 2]),
        ({"no_repeat_ngram_size": 2}, [2, -2, 2 - BAN, 2]),
        ({"no_repeat_ngram_size": 3}, [2, -2, 2, 2]),
    ],
    ids=str,
)
def test_penalties_after_the_prompt_0_and_the_reply_1_2_1(settings, expected):
    sampler, scores = Sampler(Sampling(**settings), [0]), np.array([2, -2, 2, 2], np.float32)
    for token in (1, 2, 1):
        sampler.note(token)
    sampler.adjust(scores)
    assert scores.tolist() == expected


def tokens(worker, **fields):
    return worker.choice(**{"prompt": "a", "max_tokens": 12, "return_token_ids": True, **fields})["token_ids"]


def test_a_seed_repeats_a_reply_and_no_seed_does_not(worker):
    same, again, other, *free = (tokens(worker, temperature=1, seed=seed) for seed in (-7, -7, 8, None, None))
    assert same == again != other
    assert free[0] != free[1]


def test_min_tokens_ignore_eos_and_stop_token_ids(worker):
    eager = {"logit_bias": {END: 100}}
    assert tokens(worker, **eager) == [END]
    assert tokens(worker, min_tokens=3, **eager).index(END) == 3
    assert tokens(worker, ignore_eos=True, **eager) == [END] * 12
    usual = tokens(worker)
    assert tokens(worker, stop_token_ids=[usual[2]]) == usual[:3]


def test_generation_config_gives_the_defaults(tmp_path):
    with toy_worker(write_folder(tmp_path, top_k=1)) as worker:
        assert tokens(worker, temperature=2) == tokens(worker) != tokens(worker, temperature=2, top_k=-1, seed=1)


def test_logprobs_are_the_models_own_whatever_the_sampling(worker):
    worker.model.logits_after = lambda _: np.log(np.r_[np.full(10, 1e-30), CHANCES, np.full(size - 14, 1e-30)])
    size = worker.model.limits.vocabulary
    (entry,) = worker.choice(max_tokens=1, logprobs=True, top_logprobs=2, logit_bias={10: 100})["logprobs"]["content"]
    assert np.exp([each["logprob"] for each in (entry, *entry["top_logprobs"])]) == pytest.approx([0.05, 0.5, 0.3])
    assert bytes(entry["bytes"]) == entry["token"].encode() == worker.model.tokenizer.piece(10)


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_scores_a_prompt_as_generating_it_did(toy_folder, max_tokens):
    with toy_worker(toy_folder, prefill_chunk=5) as worker:
        made = worker.choice(prompt=[9], max_tokens=12, logprobs=1, return_token_ids=True)
        echoed = worker.choice(prompt=[9, *made["token_ids"]], max_tokens=max_tokens, logprobs=1, echo=True)
    assert echoed["logprobs"]["token_logprobs"][:13] == [None, *made["logprobs"]["token_logprobs"]]
    assert len(echoed["logprobs"]["tokens"]) == 13 + max_tokens
