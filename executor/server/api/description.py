"""The API's OpenAPI description is made from the routes' own declarations."""

from functools import cache
from typing import Any

import msgspec

from executor import __version__
from executor.jobs import NAMES
from executor.model.encoding import OpenEnum
from executor.queue.http.messages import Problem
from executor.server.access import ANYONE
from executor.server.api import batches, hosts, intake, jobs, parts
from executor.server.routing import Call, Route, route, routes_in

REFERENCE = "#/components/schemas/{name}"
Schema = dict[str, Any]


@route("GET /v1/openapi.json", ANYONE)
def describe(call: Call) -> Schema:
    """Returns this description."""
    return _description()


@cache
def _description() -> Schema:
    routes = [*routes_in(batches, hosts, intake, jobs, parts), describe]
    used = (shape for each in routes for name, shape in each.shapes.items() if name != "call")
    shapes = [Problem, *used]
    made, components = msgspec.json.schema_components(shapes, ref_template=REFERENCE)
    components["Job"]["properties"]["type"]["enum"] = list(NAMES)
    for names in OpenEnum.__subclasses__():  # A newer host may report others than these.
        if schema := components.get(names.__name__):
            schema |= {"type": "string", "examples": schema.pop("enum")}
    schemas = dict(zip(shapes, made, strict=True))
    paths: dict[str, Schema] = {}
    for each in routes:
        paths.setdefault(each.path, {})[each.method.lower()] = _entry(each, schemas, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "executor", "version": __version__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _entry(each: Route, schemas: dict[Any, Schema], components: Schema) -> Schema:
    gives = each.shapes["return"]
    content = {"application/octet-stream": {}} if gives is bytes else _json(schemas[gives])
    entry: Schema = {
        "operationId": each.handler.__name__,
        "summary": each.handler.__doc__,
        "description": f"Roles: {', '.join(sorted(each.roles or ()))}.",
        "responses": {
            "200": {"description": "Done.", "content": content},
            "default": {"description": "Refused or failed.", "content": _json(schemas[Problem])},
        },
    }
    if body := each.shapes.get("body"):
        limit = f"At most {each.limit:,} bytes."
        content = _json(schemas[body])
        entry["requestBody"] = {"required": True, "description": limit, "content": content}
    if query := each.shapes.get("query"):
        entry["parameters"] = _parameters(each.path, components[query.__name__])
    return entry


def _parameters(path: str, query: Schema) -> list[Schema]:
    return [
        {
            "name": name,
            "in": "path" if f"{{{name}}}" in path else "query",
            "required": name in query["required"],
            "schema": schema,
        }
        for name, schema in query["properties"].items()
    ]


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
