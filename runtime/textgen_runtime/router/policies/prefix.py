"""`prefix`: requests that begin alike go to the same pod, whose cache holds that beginning, unless it is too busy.

Each hash ranks the pods in an order of its own (rendezvous hashing), so a pod that comes or goes moves only its share.
An opening that many conversations share, such as an application's one system prompt, would overload a single pod. It
gets as large a share of the pods as it has of recent conversations, and the next longer beginning chooses among those.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Sequence

from textgen_runtime.router.policies.least_load import TargetT
from textgen_runtime.router.question import Question

_MOST_OVER_MEAN = 1.25
# With few requests, each is a large share of the mean, yet a batching engine takes two more at little cost.
_SLACK = 2
_REMEMBERED_CONVERSATIONS = 4096
# While this share of the last so many requests began as an earlier one did, a new prompt is expected to come again.
_OFTEN, _LAST_REQUESTS = 0.2, 64
_MIXER, _BITS = 0x9E3779B97F4A7C15, 2**64 - 1


class Prefix:
    def __init__(self) -> None:
        self._recent: OrderedDict[int, tuple[int, ...]] = OrderedDict()  # conversations, each with its openings
        self._sharing: Counter[int] = Counter()  # how many of them have each opening
        self._repeating = 0.0  # the share of recent requests that began as an earlier one did

    def choose(self, pods: Sequence[TargetT], question: Question) -> TargetT:
        cached = self._note(question) or question.continues
        chosen, others = list(pods), list[TargetT]()
        for opening in question.openings:
            sharers = self._sharing[opening] - 1
            wanted = max(1, math.ceil(len(pods) * sharers / len(self._recent)))
            if wanted < len(chosen):
                _rank(chosen, opening)
                chosen, others = chosen[:wanted], chosen[wanted:] + others
                cached = cached or sharers > 0
        _rank(chosen, question.conversation)
        self._repeating += (cached - self._repeating) / _LAST_REQUESTS
        most = mean = sum([pod.open for pod in pods]) / len(pods)
        if cached or self._repeating > _OFTEN:  # Otherwise a pod that is busier than the mean has nothing to offer.
            most = max(_MOST_OVER_MEAN * mean, mean + _SLACK)
        return next(pod for pod in chosen + others if pod.open <= most)

    def _note(self, question: Question) -> bool:
        """Returns whether the conversation was already among the recent ones."""
        if question.conversation in self._recent:
            self._recent.move_to_end(question.conversation)
            return True
        self._recent[question.conversation] = question.openings
        for opening in question.openings:
            self._sharing[opening] += 1
        if len(self._recent) > _REMEMBERED_CONVERSATIONS:
            for opening in self._recent.popitem(last=False)[1]:
                self._sharing[opening] -= 1
                if not self._sharing[opening]:
                    del self._sharing[opening]
        return False


def _rank(pods: list[TargetT], key: int) -> None:
    if len(pods) > 1:
        spread = key * _MIXER & _BITS
        pods.sort(key=lambda pod: (spread ^ pod.seed) * _MIXER & _BITS)
