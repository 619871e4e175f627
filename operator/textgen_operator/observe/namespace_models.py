"""Looking up the stored models that any service of a namespace uses, which each of its sweeps must be told."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from textgen_operator.kube import names
from textgen_operator.kube.api import Api, Selection
from textgen_operator.kube.objects import Kind
from textgen_operator.kube.writes import Write
from textgen_operator.observe.model_use import models_in_use

_CROWD = 100  # Deployments and pods
_FRESH = timedelta(minutes=1)
_LATELY = timedelta(minutes=10)  # A write may reach the API server only after a later reading has begun.


class _Reading(NamedTuple):
    at: datetime
    models: frozenset[str]


class NamespaceModels:
    """The sweeps of a crowded namespace share one reading for a minute, or their cost would be its size squared.

    A shared reading lacks the Deployments that came after it, and one whose pods sleep or wait has recorded no use in
    the store. So the models that the operator has lately written into any are added to it.
    """

    def __init__(self) -> None:
        self._readings: dict[str, _Reading] = {}
        self._written: dict[tuple[str, str], datetime] = {}  # by namespace and model

    def expect(self, namespace: str, writes: Iterable[Write], now: datetime) -> None:
        """Must be called before they are sent."""
        manifests = [each.manifest for each in writes if each.ref.kind is Kind.DEPLOYMENT and "spec" in each.manifest]
        if models := models_in_use(manifests):
            self._written = {key: at for key, at in self._written.items() if now - at < _LATELY}
            self._written |= {(namespace, model): now for model in models}

    async def in_use(self, api: Api, namespace: str, now: datetime) -> frozenset[str]:
        self._readings = {name: each for name, each in self._readings.items() if now - each.at < _FRESH}
        if reading := self._readings.get(namespace):
            written = (key for key, at in self._written.items() if now - at < _LATELY)
            return reading.models | {model for where, model in written if where == namespace}
        models, count = set[str](), 0
        for kind in (Kind.DEPLOYMENT, Kind.POD):
            async for page in api.pages(Selection(kind, names.SERVICE_LABEL, whole=True)):
                models |= models_in_use(page["items"])
                count += len(page["items"])
        if count > _CROWD:
            self._readings[namespace] = _Reading(now, frozenset(models))
        return frozenset(models)
