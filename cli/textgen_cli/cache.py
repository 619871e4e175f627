"""`textgen cache`: the models that are stored on this machine."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.table import Table

from textgen_cli.console import UserError, say
from textgen_cli.download import store_root
from textgen_crds.quantity import format_bytes
from textgen_runtime.protocol.weights import ModelRequest, store_folder
from textgen_runtime.weights import WeightsError
from textgen_runtime.weights.inventory import ModelInUseError, StoredModel, remove_model, stored_models

_FORMAT_VERSION = 1
_ID_LENGTH = 8


def show(cache_dir: Path | None, as_json: bool) -> None:
    root = store_root(cache_dir)
    with _explained():
        models = stored_models(root)
    if as_json:
        print(json.dumps({"version": _FORMAT_VERSION, "models": list(map(_for_scripts, models))}, indent=2))
        return
    if models:
        table = Table("ID", "MODEL", "COMMIT", "SIZE", "LAST USED", box=None, pad_edge=False)
        for model in models:
            used = "in use" if model.in_use else f"{model.last_used.astimezone():%Y-%m-%d %H:%M}"
            commit = (model.revision or "unfinished")[:12]
            table.add_row(_id(model), _label(model), commit, format_bytes(model.size), used)
        # Wide enough that no name is wrapped or cut.
        Console(width=2000, markup=False, emoji=False).print(table)
    total = format_bytes(sum(model.size for model in models))
    say(f"{total} in {root}" if models else f"There is no model in {root}.")


def remove(names: Sequence[str], cache_dir: Path | None) -> None:
    """Removes each copy that is unused. A name that matches nothing stops it before anything is removed."""
    root, in_use = store_root(cache_dir), []
    with _explained():
        models = stored_models(root)
        chosen = {model.name: model for name in names for model in _matching(name, models, root)}
        for model in chosen.values():
            try:
                freed = remove_model(root, model.name).size
            except ModelInUseError as error:
                in_use.append(str(error))
            else:
                say(f"Removed {_label(model)} ({_id(model)}), which frees {format_bytes(freed)}.")
    if in_use:
        raise UserError("; ".join(dict.fromkeys(in_use)))


def _matching(name: str, models: list[StoredModel], root: Path) -> list[StoredModel]:
    """The copies that a URI, an `org/name`, an ID or a folder stands for."""
    wanted = name.rstrip("/")
    spellings = {wanted, f"hf://{wanted}"}
    unfinished = {store_folder(ModelRequest(uri=uri), "").name.rpartition("-")[0] for uri in spellings if "://" in uri}
    spellings |= unfinished
    found = [model for model in models if spellings & {_label(model).rstrip("/"), _id(model), str(model.folder)}]
    if not found:
        raise UserError(f"there is no model {name!r} in {root}: give a MODEL or an ID that textgen cache list shows")
    return found


def _id(model: StoredModel) -> str:
    return model.name.rpartition("-")[2][:_ID_LENGTH]


def _label(model: StoredModel) -> str:
    """A model's URI. An unfinished download has none yet, and goes by the readable part of its folder's name."""
    return model.uri or model.name.rpartition("-")[0]


def _for_scripts(model: StoredModel) -> dict[str, object]:
    return {
        "id": _id(model),
        "uri": model.uri,
        "commit": model.revision,
        "folder": str(model.folder),
        "bytes": model.size,
        "lastUsed": model.last_used.isoformat(timespec="seconds"),
        "inUse": model.in_use,
    }


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except WeightsError as error:
        raise UserError(str(error)) from None
