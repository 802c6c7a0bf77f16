"""What an operation of the API declares, and the one way in which each is served.

The API's OpenAPI description, made from the operations' own declarations.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, get_type_hints

import msgspec
from fastapi import HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool

from executor import __version__, jobs
from executor.config.settings import Settings
from executor.model.encoding import OpenEnum, encode
from executor.model.errors import InputError
from executor.queue.http.messages import Problem
from executor.queue.store.store import Store
from executor.queue.store.tokens import Role, Token
from executor.server.access import ANYONE, Gate, bearer_digest
from executor.server.long_poll import WaitingRoom

Handler = TypeVar("Handler", bound=Callable[..., Any])

SMALL_BODY = 2**20
LARGE_BODY = 64 * 2**20


@dataclass(frozen=True)
class Services:
    settings: Settings
    store: Store
    gate: Gate
    waiting_room: WaitingRoom


@dataclass(frozen=True)
class Call:
    services: Services
    token: Token
    request: Request

    @property
    def store(self) -> Store:
        return self.services.store


@dataclass(frozen=True)
class Operation:
    """Its handler takes a `Call`, then a `body` or `query` whose annotation says how to read it.

    The query holds the parameters of the path too.
    """

    method: str
    path: str
    roles: frozenset[Role]
    limit: int
    handler: Callable[..., Any]
    shapes: dict[str, Any]

    async def serve(self, request: Request) -> Response:
        services, digest = request.app.state.services, bearer_digest(request)
        length = request.headers.get("content-length")
        is_small = int(length) <= SMALL_BODY if length else "body" not in self.shapes
        if not (is_small and services.gate.is_familiar(digest, self.roles)):
            await run_in_threadpool(services.gate.admit, digest, self.roles)
        body = await read_body(request, self.limit) if "body" in self.shapes else b""
        answer = await run_in_threadpool(self._perform, services, digest, request, body)
        return answer if isinstance(answer, Response) else _response(await answer)

    def _perform(self, services: Services, digest: str, request: Request, body: bytes) -> Any:
        """All that blocks, in one visit to a thread. A coroutine is handed back to the loop."""
        call = Call(services, services.gate.admit(digest, self.roles), request)
        answer = self.handler(call, **self._arguments(request, body))
        return answer if inspect.iscoroutine(answer) else _response(answer)

    def _arguments(self, request: Request, body: bytes) -> dict[str, Any]:
        try:
            if shape := self.shapes.get("body"):
                return {"body": msgspec.json.decode(body, type=shape)}
            if shape := self.shapes.get("query"):
                given = {**request.query_params, **request.path_params}
                return {"query": msgspec.convert(given, shape, strict=False)}
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"the request cannot be read: {error}") from None
        return {}


OPERATIONS: list[Operation] = []


def operation(
    route: str, roles: frozenset[Role], limit: int = SMALL_BODY
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        method, path = route.split()
        shapes = get_type_hints(handler, include_extras=True)
        OPERATIONS.append(Operation(method, f"/v1{path}", roles, limit, handler, shapes))
        return handler

    return register


async def read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"the request is over the limit of {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def _response(answer: object) -> Response:
    if isinstance(answer, bytes):
        headers = {"X-Content-Type-Options": "nosniff"}
        return Response(answer, media_type="application/octet-stream", headers=headers)
    return Response(encode(answer), media_type="application/json")


Schema = dict[str, Any]


@operation("GET /openapi.json", ANYONE)
def describe(call: Call) -> Schema:
    """This description."""
    return _description()


@cache
def _description() -> Schema:
    used = (shape for each in OPERATIONS for name, shape in each.shapes.items() if name != "call")
    shapes = [Problem, *used]
    made, components = msgspec.json.schema_components(
        shapes, ref_template="#/components/schemas/{name}"
    )
    components["Job"]["properties"]["type"]["enum"] = list(jobs.NAMES)
    for names in OpenEnum.__subclasses__():  # A newer host may report others than these.
        if schema := components.get(names.__name__):
            schema |= {"type": "string", "examples": schema.pop("enum")}
    schemas = dict(zip(shapes, made, strict=True))
    paths: dict[str, Schema] = {}
    for each in OPERATIONS:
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


def _entry(each: Operation, schemas: dict[Any, Schema], components: Schema) -> Schema:
    gives = each.shapes["return"]
    content = {"application/octet-stream": {}} if gives is bytes else _json(schemas[gives])
    entry: Schema = {
        "operationId": each.handler.__name__,
        "summary": each.handler.__doc__,
        "description": f"Roles: {', '.join(sorted(each.roles))}.",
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
