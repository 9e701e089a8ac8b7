"""The OpenAPI spec, made from the route table."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import TypeAdapter

from hutch.gateway import shapes
from hutch.gateway.guard import OTHER_STATUS, STATUSES, Access, Route
from hutch.results import Json

_PARAMETER = re.compile(r"\{(\w+)(?::\w+)?\}")
_PARAMETER_TYPES: Json = {
    "name": shapes.Name,
    "tool": Literal[shapes.TOOLS],
    "lease": shapes.Lease,
    "image": shapes.Image,
}
_TEXT = {"type": "string"}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["kind", "message"],
            "properties": {"kind": _TEXT, "message": _TEXT},
        }
    },
}
_ABOUT = """A sandbox's routes are the protocol's methods, with the same params and results.

With `stream` or `follow`, the reply is lines of JSON: `{"data":…}` for each piece, then
`{"result":…}` or `{"error":…}`.

An `application/octet-stream` body is the params as one line of JSON, and then the data.
"""


def _schema(kind: Any, schemas: Json) -> Json:
    schema = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
    schemas |= schema.pop("$defs", {})
    return schema


def _responses(route: Route, schemas: Json) -> Json:
    result = _schema(route.reply, schemas) if route.reply else {"type": "object"}
    content: Json = {"application/json": {"schema": result}}
    if route.path.endswith("pack") or "stream" in getattr(route.body, "model_fields", ()):
        content["application/x-ndjson"] = {}
    failure = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    kinds = {status: ", ".join(kinds) for status, kinds in STATUSES.items()}
    kinds[OTHER_STATUS] = "Any other kind of error"
    errors = {str(status): {"description": kinds[status], "content": failure} for status in kinds}
    return {"200": {"description": "The result", "content": content}, **errors}


def _operation(route: Route, schemas: Json) -> Json:
    operation: Json = {
        "operationId": "_".join(re.findall(r"[a-z]+", f"{route.verb.lower()} {route.path[3:]}")),
        "summary": route.summary,
        "description": f"Needs {route.access.value}.",
        "parameters": [
            {
                "name": name,
                "in": "path",
                "required": True,
                "schema": _schema(_PARAMETER_TYPES[name], schemas),
            }
            for name in _PARAMETER.findall(route.path)
        ],
        "responses": _responses(route, schemas),
    }
    if route.access is Access.ANYONE:
        operation |= {"operationId": route.path[1:], "security": []}
    if route.body:
        content = {"application/json": {"schema": _schema(route.body, schemas)}}
        if route.upload is None:
            content["application/octet-stream"] = {"schema": _TEXT | {"format": "binary"}}
        is_needed = "required" in content["application/json"]["schema"]
        operation["requestBody"] = {"required": is_needed, "content": content}
    return operation


def spec(routes: Sequence[Route]) -> Json:
    paths: Json = {}
    schemas: Json = {"Error": _ERROR}
    for route in routes:
        if route.summary:
            path = paths.setdefault(_PARAMETER.sub(r"{\1}", route.path), {})
            path[route.verb.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "hutch", "version": "1", "description": _ABOUT},
        "paths": paths,
        "security": [{"key": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }
