"""Reading a manifest as people save it, with errors that name the field, the value and the remedy."""

import difflib
import os
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import webencodings
import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from textgen_crds.pasted import pasting_hint
from textgen_crds.schema import structural_schema
from textgen_crds.service import KIND, NAME_PATTERN, TextGenService


class ManifestError(ValueError):
    """Its text is ready to be shown to the manifest's author."""


def load(path: str | os.PathLike[str]) -> TextGenService:
    """The one TextGenService in a YAML or JSON file. Documents of other kinds may stand beside it."""
    try:
        content, _ = webencodings.decode(Path(path).read_bytes(), "utf-8", errors="strict")
    except OSError as error:
        raise ManifestError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ManifestError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    try:
        return _service_in(content, str(path))
    except ManifestError as error:
        raise ManifestError(f"{error}{pasting_hint(content)}") from None
    except RecursionError:
        raise ManifestError(f"{path}: it nests without end: remove the alias that refers to its own anchor") from None


def _service_in(content: str, path: str) -> TextGenService:
    documents = list(_documents(content, path))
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


def parse(document: object) -> TextGenService:
    try:
        return TextGenService.model_validate(_without_nulls(document), by_name=False)
    except ValidationError as error:
        raise ManifestError("; ".join(_explain(problem) for problem in error.errors())) from None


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


def _explain(problem: ErrorDetails) -> str:
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"]).lstrip(".")
    return f"{field}: {_cause(problem)}"


def _cause(problem: ErrorDetails) -> str:
    value = problem["input"]
    match problem["type"]:
        case "missing":
            return "required"
        case "extra_forbidden":
            return _unknown_field(problem["loc"])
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


def _unknown_field(location: tuple[int | str, ...]) -> str:
    node = structural_schema(TextGenService)
    for step in location[:-1]:
        node = node["items"] if isinstance(step, int) else node["properties"][step]
    known = list(node["properties"])
    if close := difflib.get_close_matches(str(location[-1]), known, n=1):
        return f"unknown field; did you mean {close[0]}?"
    return f"unknown field; the fields here are {', '.join(known)}"


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
