"""Reading a manifest as people save it, with errors that name the field, the value and the remedy."""

import difflib
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import webencodings
import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from textgen_crds.base import Model
from textgen_crds.gateway import KIND as GATEWAY_KIND
from textgen_crds.gateway import TextGenGateway
from textgen_crds.pasted import pasting_hint
from textgen_crds.schema import structural_schema
from textgen_crds.service import KIND, NAME_PATTERN, TextGenService

_ResourceT = TypeVar("_ResourceT", bound=Model)
_PickedT = TypeVar("_PickedT")


class ManifestError(ValueError):
    """Its text is ready to be shown to the manifest's author."""


class Contents(NamedTuple):
    services: list[TextGenService]
    gateways: list[TextGenGateway]


def load(path: str | os.PathLike[str]) -> TextGenService:
    """The one TextGenService in a YAML or JSON file. Documents of other kinds may stand beside it."""
    return _read(path, _service_in)


def load_all(path: str | os.PathLike[str]) -> Contents:
    """Every service and gateway in a file, which must have one at least."""
    return _read(path, _contents_of)


def _read(path: str | os.PathLike[str], pick: Callable[[list[dict[str, Any]], str], _PickedT]) -> _PickedT:
    try:
        content, _ = webencodings.decode(Path(path).read_bytes(), "utf-8", errors="strict")
    except OSError as error:
        raise ManifestError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ManifestError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    try:
        return pick(list(_documents(content, str(path))), str(path))
    except ManifestError as error:
        raise ManifestError(f"{error}{pasting_hint(content)}") from None
    except RecursionError:
        raise ManifestError(f"{path}: it nests without end: remove the alias that refers to its own anchor") from None


def _service_in(documents: list[dict[str, Any]], path: str) -> TextGenService:
    services = [document for document in documents if document.get("kind") == KIND]
    if not services:
        kinds = ", ".join(str(document.get("kind", "a document with no kind")) for document in documents)
        raise ManifestError(f"{path}: no document has kind: {KIND} (found {kinds or 'nothing'})")
    if len(services) > 1:
        raise ManifestError(f"{path}: {len(services)} documents have kind: {KIND}; put the one to use in its own file")
    try:
        return parse(services[0])
    except ManifestError as error:
        raise ManifestError(f"{path}: {error}") from None


def _contents_of(documents: list[dict[str, Any]], path: str) -> Contents:
    ours = [document for document in documents if document.get("kind") in (KIND, GATEWAY_KIND)]
    if not any(document["kind"] == GATEWAY_KIND for document in ours) and len(ours) < 2:
        return Contents([_service_in(documents, path)], [])
    contents = Contents([], [])
    for document in ours:
        try:
            if document["kind"] == KIND:
                contents.services.append(parse(document))
            else:
                contents.gateways.append(parse_as(TextGenGateway, document))
        except ManifestError as error:
            name = metadata.get("name", "") if isinstance(metadata := document.get("metadata"), dict) else ""
            raise ManifestError(f"{path}: {document['kind']} {name}: {error}") from None
    owners = [*(each.metadata for each in contents.services), *(each.metadata for each in contents.gateways)]
    (_, name), count = Counter((each.namespace, each.name) for each in owners).most_common(1)[0]
    if count > 1:
        raise ManifestError(f"{path}: {count} documents are named {name}, and each needs the Service of that name")
    return contents


def parse(document: object) -> TextGenService:
    return parse_as(TextGenService, document)


def parse_as(kind: type[_ResourceT], document: object) -> _ResourceT:
    try:
        return kind.model_validate(_without_nulls(document), by_name=False)
    except ValidationError as error:
        raise ManifestError("; ".join(_explain(problem, kind) for problem in error.errors())) from None


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# kubectl leaves a date, such as the revision 2025-01-09, a string.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _documents(content: str, path: str) -> Iterator[dict[str, Any]]:
    try:
        documents = list(yaml.load_all(content, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ManifestError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        cause = f"character {error.position + 1} is the control character U+{error.character:04X}"
        raise ManifestError(
            f"{path}: {cause}: remove it, or if the file is in another encoding, save it as UTF-8"
        ) from None
    except ValueError as error:  # from a tag such as !!int
        raise ManifestError(f"{path}: not valid YAML: {error}") from None
    for document in documents:
        is_list = isinstance(document, dict) and isinstance(document.get("items"), list)
        yield from (item for item in (document["items"] if is_list else [document]) if isinstance(item, dict))


def _without_nulls(value: object) -> object:
    """As the API server does: a key with nothing after it is unset."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


def _explain(problem: ErrorDetails, kind: type[Model]) -> str:
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"]).lstrip(".")
    return f"{field}: {_cause(problem, kind)}"


def _cause(problem: ErrorDetails, kind: type[Model]) -> str:
    value = problem["input"]
    match problem["type"]:
        case "missing":
            return "required"
        case "extra_forbidden":
            return _unknown_field(problem["loc"], kind)
        case "value_error":
            return str(problem["ctx"]["error"])
        case "string_type" | "string_pattern_mismatch" if problem["loc"][-2:] == ("accelerator", "memory"):
            return f"{_brief(value)} is not a device's memory: write it like 24Gi"
        case "string_type" if isinstance(value, bool):
            words = "yes, on or true" if value else "no, off or false"
            return f"must be text, and YAML reads a bare {words} as a boolean: put it in quotes"
        case "string_type" if isinstance(value, int | float):
            return f"must be text, and YAML read the number {value}: put it in quotes"
        case "string_type" if isinstance(value, dict):
            return "must be text, not a mapping: put it in quotes, or in a block after |"
        case "string_pattern_mismatch" if problem["ctx"]["pattern"] == NAME_PATTERN:
            return f"{value!r} must be lower-case letters, digits and hyphens, from a letter to a letter or digit"
        case "model_type" | "dict_type":
            return f"must be a mapping, not {_brief(value)}"
    if problem["loc"][-1] == "endpoint":  # It may hold a password.
        return "must be an http:// or https:// URL with no credentials in it"
    return f"{problem['msg'].removeprefix('Input ').removeprefix('String ')}, not {_brief(value)}"


def _unknown_field(location: tuple[int | str, ...], kind: type[Model]) -> str:
    node = structural_schema(kind)
    for step in location[:-1]:
        node = node["items"] if isinstance(step, int) else node["properties"][step]
    known = list(node["properties"])
    if close := difflib.get_close_matches(str(location[-1]), known, n=1):
        return f"unknown field; did you mean {close[0]}?"
    return f"unknown field; the fields here are {', '.join(known)}"


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
