"""Chooses the pod for a request: first by its model or adapter, then the side, then by the policy."""

import itertools

from textgen_runtime.protocol.router import RouterConfig
from textgen_runtime.router.pod import Pod
from textgen_runtime.router.pods import Pods
from textgen_runtime.router.policies import least_load
from textgen_runtime.router.policies.prefix import Prefix
from textgen_runtime.router.policies.split import is_for_canary
from textgen_runtime.router.question import Question


class Chooser:
    def __init__(self, pods: Pods) -> None:
        self._pods = pods
        self._prefix = Prefix()
        self._turns = itertools.count()

    def choose(self, question: Question, config: RouterConfig, but: Pod | None = None) -> Pod | None:
        """None if no pod is ready. A side that has none leaves its conversations to the other."""
        stable, canary = self._pods.stable, self._pods.canary
        if but:
            stable, canary = ([pod for pod in side if pod is not but] for side in (stable, canary))
        if question.model and config.canary and config.canary.served_name not in (None, config.served_name):
            name = question.model.partition("@")[0]
            if name == config.served_name:
                canary = []
            elif canary and name == config.canary.served_name:
                stable = []
        if question.model and question.model != config.served_name:
            name, _, preset = question.model.partition("@")
            adapter = config.preset_adapters.get(preset, "") if name == config.served_name else name
            stable, canary = _with_adapter(adapter, stable, canary)
        weight = config.canary.weight if config.canary else 0
        pods = canary if canary and is_for_canary(question.conversation, weight) else stable or canary
        if len(pods) < 2:
            return pods[0] if pods else None
        if config.policy == "prefix" and question.has_prompt:
            return self._prefix.choose(pods, question)
        return least_load.choose(pods, next(self._turns))


def _with_adapter(name: str, stable: list[Pod], canary: list[Pod]) -> tuple[list[Pod], list[Pod]]:
    """If no pod has it, any pod can say why: it is still loading, it has failed, or there is no such model."""
    having = [pod for pod in stable if name in pod.adapters], [pod for pod in canary if name in pod.adapters]
    return having if any(having) else (stable, canary)
