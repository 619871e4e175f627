"""Looking up the stored models that any service of a namespace uses, which each of its sweeps must be told."""

from datetime import datetime, timedelta
from typing import NamedTuple

from textgen_operator.kube import names
from textgen_operator.kube.api import Api, Selection
from textgen_operator.kube.objects import Kind
from textgen_operator.observe.model_use import models_in_use

_CROWD = 100  # Deployments and pods
_FRESH = timedelta(minutes=1)


class _Reading(NamedTuple):
    at: datetime
    models: frozenset[str]


class NamespaceModels:
    """The sweeps of a crowded namespace share one reading for a minute, or their cost would be its size squared.

    That loses no model to a pod that has started since: the pod has recorded its own use in the store.
    """

    def __init__(self) -> None:
        self._readings: dict[str, _Reading] = {}

    async def in_use(self, api: Api, namespace: str, now: datetime) -> frozenset[str]:
        self._readings = {name: each for name, each in self._readings.items() if now - each.at < _FRESH}
        if reading := self._readings.get(namespace):
            return reading.models
        models, count = set[str](), 0
        for kind in (Kind.DEPLOYMENT, Kind.POD):
            async for page in api.pages(Selection(kind, names.SERVICE_LABEL, whole=True)):
                models |= models_in_use(page["items"])
                count += len(page["items"])
        if count > _CROWD:
            self._readings[namespace] = _Reading(now, frozenset(models))
        return frozenset(models)
