"""What an operation of the API declares, and the one way in which each is served."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

import msgspec
from fastapi import HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool

from executor.config.settings import Settings
from executor.model.errors import InputError
from executor.queue.store import Store
from executor.queue.tokens import Role, Token
from executor.server.access import Gate, bearer_digest
from executor.server.waiting_room import WaitingRoom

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
    return Response(msgspec.json.encode(answer), media_type="application/json")
