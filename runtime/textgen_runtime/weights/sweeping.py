"""Removes the models of a shared store that have gone unused."""

import logging
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from pathlib import Path

from textgen_crds.quantity import format_bytes
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.inventory import ModelInUseError, remove_model, stored_models
from textgen_runtime.weights.store import Store
from textgen_runtime.weights.usage import using

log = logging.getLogger(__name__)


def sweep(root: Path, days: int, in_use: Collection[str]) -> None:
    """`in_use` names the models that pods serve. Those pods cannot write to the store, so this records their use."""
    store, since = Store(root), datetime.now(UTC) - timedelta(days=days)
    failures = []
    for model in stored_models(root):
        if model.name in in_use or model.in_use:
            with using(store, model.folder):
                continue
        if model.last_used >= since:
            continue
        try:
            remove_model(root, model.name, unused_since=since)
        except ModelInUseError:
            continue
        except WeightsError as error:  # One model that cannot be removed must not keep the others.
            if model.folder.exists() or store.partial(model.folder).exists():
                failures.append(error)
            continue
        log.info("Removed %s (%s), last used on %s", model.name, format_bytes(model.size), model.last_used.date())
    if failures:
        raise failures[0]
