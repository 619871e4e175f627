"""GET /openapi.json, generated from the types that the routes read and write, so that it cannot go stale."""

import re
from collections.abc import Sequence
from importlib.metadata import version

import msgspec
from msgspec import Struct

from textgen_runtime.http.errors import STATUS_AND_TYPE, Code
from textgen_runtime.server.routes.route import Route, Visit


class ErrorDetail(Struct):
    message: str
    type: str
    param: str | None
    code: Code


class Error(Struct):
    error: ErrorDetail


def describing(routes: Sequence[Route]) -> Route:
    async def handle(visit: Visit) -> None:
        visit.reply(document(routes))

    return Route("GET", "/openapi.json", "This description", handle, needs_engine=False)


def document(routes: Sequence[Route]) -> dict[str, object]:
    types = [Error, *{each: None for route in routes for each in (route.body, route.returns, route.error_type) if each}]
    found, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}", schema_hook=lambda _: {"description": "Any JSON value"}
    )
    content = {each: {"application/json": {"schema": schema}} for each, schema in zip(types, found, strict=True)}
    codes: dict[int, list[str]] = {}
    for code, (status, _) in STATUS_AND_TYPE.items():
        codes.setdefault(status, []).append(code)

    paths = {}
    for route in routes:
        events: dict[str, object] = {"text/event-stream": {}} if route.streams else {}
        error = content[route.error_type or Error]
        errors = {str(status): {"description": ", ".join(names), "content": error} for status, names in codes.items()}
        operation: dict[str, object] = {
            "summary": route.summary,
            "security": [{"apiKey": []}, {}] if route.needs_key else [],
            "parameters": [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                for name in re.findall(r"\{(\w+)\}", route.path)
            ],
            "responses": {"200": {"description": "Success", "content": content[route.returns] | events}, **errors},
        }
        if route.body:
            operation["requestBody"] = {"required": True, "content": content[route.body]}
        paths[route.path] = {route.method.lower(): operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": "textgen", "version": version("textgen-operator")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}}},
    }
