"""From one row of logits to one token, in numpy, so that every back end samples alike.

The order is vLLM's: bias, penalties, temperature, min-p, top-k, top-p. Each sequence has its own random generator, so a
seed means the same whatever else is in the batch.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float32]
Mask = NDArray[np.bool_]

# Finite, so that a banned token can still be taken where a constraint allows no other.
BAN = 1e4
_GREEDY_BELOW = 1e-5


@dataclass(frozen=True, slots=True, kw_only=True)
class Sampling:
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    logit_bias: Mapping[int, float] = field(default_factory=dict)

    @property
    def greedy(self) -> bool:
        return self.temperature < _GREEDY_BELOW or self.top_k == 1

    @property
    def truncates(self) -> bool:
        """Whether a token's chance of being cut off depends on which other tokens are allowed."""
        return not self.greedy and (self.top_k > 0 or self.top_p < 1 or self.min_p > 0)


class Scored(NamedTuple):
    token: int
    logprob: float | None
    """None for a prompt's first token, which nothing predicts."""
    top: Sequence[tuple[int, float]] = ()


class Sampler:
    """As in Transformers, `repetition_penalty` and `no_repeat_ngram_size` also look at the prompt."""

    def __init__(self, sampling: Sampling, prompt: Sequence[int]) -> None:
        self._sampling = sampling
        self._random = np.random.default_rng(None if sampling.seed is None else sampling.seed % 2**64)
        self._seen = set(prompt) if sampling.repetition_penalty != 1 else set()
        self._counts: Counter[int] = Counter()
        self._recent: tuple[int, ...] = ()
        self._followers: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        if sampling.no_repeat_ngram_size:
            for token in prompt:
                self._note_ngram(token)

    def note(self, token: int) -> None:
        self._seen.add(token)
        self._counts[token] += 1
        if self._sampling.no_repeat_ngram_size:
            self._note_ngram(token)

    def adjust(self, scores: Scores) -> None:
        sampling = self._sampling
        if sampling.logit_bias:
            scores[list(sampling.logit_bias)] += np.fromiter(sampling.logit_bias.values(), np.float32)
        if sampling.repetition_penalty != 1:
            seen, penalty = np.fromiter(self._seen, np.intp), max(sampling.repetition_penalty, _GREEDY_BELOW)
            scores[seen] *= np.where(scores[seen] > 0, 1 / penalty, penalty)
        if sampling.presence_penalty or sampling.frequency_penalty:
            counts = np.fromiter(self._counts.values(), np.float32)
            scores[list(self._counts)] -= sampling.presence_penalty + sampling.frequency_penalty * counts
        if banned := self._followers.get(self._recent):
            scores[banned] -= BAN

    def draw(self, scores: Scores) -> int:
        best = _best(scores)
        if self._sampling.greedy:
            return best
        weights = self._weights(scores, best)
        return _pick(self._kept(weights), weights, self._random.random())

    def draw_allowed(self, scores: Scores, allows: Callable[[int], bool], mask: Callable[[], Mask]) -> int:
        """Gives each token the chance that masking first would, but mostly gets by with asking about one token."""
        if not self._sampling.truncates:
            token = self.draw(scores)
            return token if allows(token) else self.draw(masked(scores, mask()))
        # The best token outlasts every cut, and masks and cuts only raise its share. So if it comes first in the
        # draw, a chance that falls within its present share gives it, whatever else is allowed.
        chance, best = self._random.random(), _best(scores)
        if allows(best) and chance * self._weights(scores, best).sum() < 1:
            return best
        scores = masked(scores, mask())
        best = _best(scores)
        weights = self._weights(scores, best)
        tokens = self._kept(weights)
        return _pick(np.roll(tokens, -np.searchsorted(tokens, best)), weights, chance)

    def _weights(self, scores: Scores, best: int) -> Scores:
        """The best token has 1."""
        weights: Scores = np.exp((scores - scores[best]) / np.float32(self._sampling.temperature))
        return weights

    def _kept(self, weights: Scores) -> NDArray[np.intp]:
        """The tokens that min-p, top-k and top-p leave, in ascending order."""
        sampling = self._sampling
        tokens = np.flatnonzero(weights >= sampling.min_p if sampling.min_p else weights > 0)
        if 0 < sampling.top_k < len(tokens):
            tokens = tokens[np.argpartition(weights[tokens], -sampling.top_k)[-sampling.top_k :]]
            tokens.sort()
        return _nucleus(tokens, weights[tokens], sampling.top_p) if sampling.top_p < 1 else tokens

    def _note_ngram(self, token: int) -> None:
        """The whole sequence's last `n - 1` tokens may not be followed by what has followed them before."""
        window = (*self._recent, token)
        if len(window) == self._sampling.no_repeat_ngram_size:
            self._followers[self._recent].append(token)
            window = window[1:]
        self._recent = window


def _best(scores: Scores) -> int:
    best = int(scores.argmax())
    if not np.isfinite(scores[best]):
        raise FloatingPointError("the model's logits are not finite: set engine.dtype to bfloat16 or float32")
    return best


def masked(scores: Scores, allowed: Mask) -> Scores:
    return np.where(allowed, scores, np.float32(-np.inf))


def _pick(tokens: NDArray[np.intp], weights: Scores, chance: float) -> int:
    sums = np.cumsum(weights[tokens], dtype=np.float64)
    return int(tokens[np.searchsorted(sums, chance * sums[-1])])


def _nucleus(tokens: NDArray[np.intp], weights: Scores, top_p: float) -> NDArray[np.intp]:
    total = weights.sum(dtype=np.float64)
    # The tokens below this weight cannot fill the tail even together, which spares sorting most of the vocabulary.
    likely = np.flatnonzero(weights >= min((1 - top_p) * total / len(weights), 1))
    order = likely[np.argsort(-weights[likely])]
    kept = np.searchsorted(np.cumsum(weights[order], dtype=np.float64), top_p * total) + 1
    return tokens[np.sort(order[:kept])]


def log_softmax(logits: Scores) -> Scores:
    shifted: Scores = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return np.maximum(shifted, -9999, out=shifted)  # OpenAI's floor: JSON has no infinity


def score(logprobs: Scores, token: int, alternatives: int) -> Scored:
    count = min(alternatives, len(logprobs))
    likeliest = np.argpartition(logprobs, -count)[-count:].tolist() if count else []
    top = sorted(((each, float(logprobs[each])) for each in likeliest), key=lambda pair: -pair[1])
    return Scored(token, float(logprobs[token]), top)
