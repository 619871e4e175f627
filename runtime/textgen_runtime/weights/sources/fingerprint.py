"""Which files of a listing decide its revision, where the source names no commit."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from textgen_runtime.protocol.weights import ModelRequest, Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.reading import Read, Reader
from textgen_runtime.weights.selection import MODULE_SETTINGS, may_be_needed


def served_paths(listing: Mapping[str, ModelFile], read: Read, request: ModelRequest) -> set[str]:
    """Returns the files that a pod gets. A README or a training checkpoint beside them changes no revision."""
    chosen = Reader(read, retries=False).served(listing, request)
    return {file.path for file in (*chosen.weights, *chosen.others)}


def covered_paths(listing: Iterable[str], served_now: Callable[[], set[str]]) -> Iterator[Collection[str]]:
    """Yields each set of files that a stored revision may be the digest of.

    Revisions that release 0.1.0 resolved cover every file whose name an engine might need, as the listing then stood.
    """
    by_name = [path for path in listing if may_be_needed(path) and not MODULE_SETTINGS.fullmatch(path)]
    yield by_name
    try:
        served = served_now()
    except WeightsError as error:
        if error.reason is not Reason.UNUSABLE_MODEL:
            raise
        return  # What is no whole model, as in the middle of an upload, was never resolved.
    yield served
    yield served | {path for path in by_name if "/" not in path}
