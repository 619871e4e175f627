"""The two steps, as the pods and the command line both run them.

Fetch runs before every start of an engine, mostly to find the store full. So what examines a source, downloads and
converts is imported only once it is needed.
"""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from textgen_runtime.protocol.weights import Inspection, ModelRequest, Reason, WeightsFormat
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.progress import Listener
from textgen_runtime.weights.retry import with_backoff
from textgen_runtime.weights.sources import Source, open_source
from textgen_runtime.weights.store import Store
from textgen_runtime.weights.usage import using

log = logging.getLogger(__name__)


class Fetched(NamedTuple):
    inspection: Inspection
    folder: Path


def inspect(request: ModelRequest) -> Inspection:
    """Resolves the revision and describes the model. Downloads no weights and writes nothing."""
    from textgen_runtime.weights.inspection import examine

    with about(request):
        source = open_source(request)
        return examine(source, request, with_backoff(source.resolve)).inspection


def stored(request: ModelRequest, root: Path, revision: str) -> Fetched | None:
    """The model, if the store under `root` has it whole. Costs no request, and counts as a use."""
    store = Store(root)
    with about(request):
        inspection = _intact(store, request, revision)
    return Fetched(inspection, store.folder(request, revision)) if inspection else None


def fetch(
    request: ModelRequest,
    root: Path,
    *,
    revision: str | None = None,
    listener: Listener = lambda _: None,
    accept: Callable[[Inspection], object] = lambda _: None,
) -> Fetched:
    """Makes the model ready to load, in the store under `root` unless its source can be used in place.

    Given the `revision` that inspection resolved, a stored model costs no request. Without it the source is asked what
    the requested revision means now; if it does not answer, the one fetched last is used. `accept` sees the
    inspection before anything is downloaded, and may raise.
    """
    if revision and (found := stored(request, root, revision)):
        return found
    from textgen_runtime.weights.filling import fill
    from textgen_runtime.weights.inspection import examine

    store = Store(root)
    with about(request):
        source = open_source(request)
        # An adapter is copied, so that files which are overwritten never reach an engine under the old name.
        if source.folder and not request.converted and request.format is not WeightsFormat.LORA:
            inspection = examine(source, request, revision or source.resolve()).inspection
            if not inspection.converted_bytes:
                return Fetched(inspection, source.folder)
        resolved = revision or _resolve(source, store.remembered(request, source.server))
        inspection = _intact(store, request, resolved) or fill(store, source, request, resolved, listener, accept)
        if not revision:
            store.remember(request, source.server, resolved)
        return Fetched(inspection, store.folder(request, resolved))


def _intact(store: Store, request: ModelRequest, revision: str) -> Inspection | None:
    folder = store.folder(request, revision)
    with store.explained():
        if not folder.is_dir():
            return None
    with using(store, folder):
        return store.intact(request, revision)


def _resolve(source: Source, remembered: str | None) -> str:
    if remembered is None:
        return with_backoff(source.resolve)
    try:
        return source.resolve(remembered)
    except WeightsError as error:
        # A hotel's login page shows as a bad certificate, and is as good as no network.
        if error.reason not in (Reason.HUB_UNREACHABLE, Reason.UNTRUSTED_CERTIFICATE):
            raise
        log.warning("Using the stored revision %s, without looking for a newer one: %s", remembered[:12], error)
        return remembered


@contextmanager
def about(request: ModelRequest) -> Iterator[None]:
    """Puts the model's name before every message."""
    try:
        yield
    except WeightsError as error:
        message = str(error)
        if request.format is WeightsFormat.LORA:  # The sources speak of a model's fields and files.
            message = re.sub(r"\bmodel\.(uri|revision|endpoint)\b", r"the adapter's \1", message)
            message = message.replace("holds config.json", f"holds {request.format.config_file}")
        raise WeightsError(error.reason, f"{request.uri}: {message}") from None
