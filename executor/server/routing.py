"""One router serves the API and the dashboard.

A handler is declared with `@route`. It takes a `Call`, and then either a `body` or a `query`, whose
annotation says how to read it. A query holds the parameters of the path too, and the fields of a
form. The two kinds of route differ only in how the caller is known: a program sends a bearer token,
and a browser sends the cookie of its session.
"""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import ModuleType
from typing import Any, get_type_hints
from urllib.parse import parse_qsl

import msgspec
from fastapi import HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool

from executor.config.settings import Settings
from executor.model.encoding import encode
from executor.model.errors import InputError
from executor.model.exchange import PROTOCOL, PROTOCOL_HEADER
from executor.model.fields import shown
from executor.queue.http.messages import UPLOAD_HEADER
from executor.queue.store.search import SearchIndex
from executor.queue.store.store import Store
from executor.queue.store.tokens import Role, Token
from executor.queue.store.uploads import Upload
from executor.server.access import TokenChecker, bearer_digest
from executor.server.dashboard import sessions
from executor.server.long_poll import LongPolls
from executor.server.released_peers import for_released_peer
from executor.server.uploads import Uploads, too_large

SMALL_BODY = 2**20
LARGE_BODY = 64 * 2**20
LARGEST_SUBMISSION = 2 * 2**30  # Holds the largest job file, with each job's defaults written out.
API_PATHS = ("/v1/", "/metrics", "/healthz")  # Every other path belongs to the dashboard.
NO_PAGE = "there is no page at this address"

Handler = Callable[..., Any]


@dataclass(frozen=True)
class Services:
    """Holds what all the requests to one server share."""

    settings: Settings
    store: Store
    tokens: TokenChecker
    long_polls: LongPolls
    uploads: Uploads
    search: SearchIndex


@dataclass(frozen=True)
class Call:
    """Describes one request whose caller has been admitted."""

    services: Services
    store: Store
    request: Request
    token: Token | None  # None only on a route that is open to all.

    @property
    def by(self) -> list[str]:
        """Names the caller's token, for the queue to record with a job."""
        assert self.token
        return [self.token.name]

    @property
    def upload(self) -> Upload | None:
        """Names the parts that stand for the request's body, if it came in parts."""
        name = self.request.headers.get(UPLOAD_HEADER)
        return Upload(self.token.name, name) if name and self.token else None

    def has_role(self, roles: Collection[Role]) -> bool:
        return self.token is not None and self.token.role in roles


@dataclass(frozen=True)
class Route:
    """Declares a handler, who may call it, and how large a body it takes."""

    method: str
    path: str
    roles: frozenset[Role] | None  # None is open to all.
    limit: int
    handler: Handler
    shapes: dict[str, Any]  # The handler's annotations.

    async def serve(self, request: Request) -> Response:
        """Answers a request. The caller is admitted before its body is read."""
        body = b""
        if self.method == "POST":
            if not self._may_read_at_once(request):
                await run_in_threadpool(self._admit, request)
            body = await _read_body(request, self.limit)
        answer = await run_in_threadpool(self._perform, request, body)
        return answer if isinstance(answer, Response) else _response(await answer)

    def _may_read_at_once(self, request: Request) -> bool:
        """Spares a small body from a known token the first of its two visits to the database."""
        length = request.headers.get("content-length")
        if not (self.roles and self.path.startswith(API_PATHS) and length):
            return False
        tokens: TokenChecker = request.app.state.services.tokens
        return int(length) <= SMALL_BODY and tokens.was_admitted(bearer_digest(request), self.roles)

    def _admit(self, request: Request) -> Token | None:
        services: Services = request.app.state.services
        if self.roles is None:
            return None
        if self.path.startswith(API_PATHS):
            return services.tokens.admit(bearer_digest(request), self.roles)
        return services.tokens.admit(services.store.read(sessions.digest_of, request), self.roles)

    def _perform(self, request: Request, body: bytes) -> Any:
        """Does all that blocks, in one thread. A coroutine is returned for the loop to await."""
        services = request.app.state.services
        call = Call(services, services.store, request, self._admit(request))

        def handle(body: bytes | bytearray) -> Any:
            return self.handler(call, **self._arguments(request, body))

        if "body" in self.shapes and (upload := call.upload):
            answer = services.uploads.perform(upload, max(self.limit, LARGE_BODY), handle)
        else:
            answer = handle(body)
        if isinstance(answer, Response) or inspect.iscoroutine(answer):
            return answer
        names_protocol = PROTOCOL_HEADER in request.headers or self.path.endswith(f"/{PROTOCOL}")
        return _response(answer if names_protocol else for_released_peer(answer))

    def _arguments(self, request: Request, body: bytes | bytearray) -> dict[str, Any]:
        given = dict(request.query_params)
        if not self.path.startswith(API_PATHS):
            if self.method == "POST":
                given = dict(parse_qsl(body.decode(errors="replace")))
                sessions.refuse_forgery(request, given.get("form_key", "") if self.roles else None)
            # A browser also sends the fields that were left blank, and ends lines with CR LF.
            typed = {name: value.replace("\r\n", "\n").strip() for name, value in given.items()}
            given = {name: value for name, value in typed.items() if value}
            return {"query": self._page_query(request, given)} if "query" in self.shapes else {}
        try:
            if shape := self.shapes.get("body"):
                return {"body": msgspec.json.decode(body, type=shape)}
            if shape := self.shapes.get("query"):
                return {"query": msgspec.convert(given | request.path_params, shape, strict=False)}
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"the request cannot be read: {error}") from None
        return {}

    def _page_query(self, request: Request, given: dict[str, str]) -> Any:
        """Reads a browser's query or form. A refusal is in a person's words, not the decoder's."""
        try:
            return msgspec.convert(given | request.path_params, self.shapes["query"], strict=False)
        except msgspec.ValidationError as error:
            name = str(error).rpartition(" - at `$.")[2].removesuffix("`")
        if name in request.path_params:
            raise HTTPException(404, NO_PAGE)
        if name in given:
            raise InputError(f"{shown(given[name])} will not do for `{name}`")
        raise InputError("a part of the form is missing: load its page again")


def route(
    line: str, roles: frozenset[Role] | None, limit: int = SMALL_BODY
) -> Callable[[Handler], Route]:
    """Turns a handler into the route for a line such as `GET /v1/jobs`."""
    method, path = line.split()
    return lambda handler: Route(
        method, path, roles, limit, handler, get_type_hints(handler, include_extras=True)
    )


def routes_in(*modules: ModuleType) -> list[Route]:
    """Returns the routes that these modules declare, in their order."""
    return [each for module in modules for each in vars(module).values() if isinstance(each, Route)]


async def _read_body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large(limit)
    return bytes(body)


def _response(answer: object) -> Response:
    if isinstance(answer, bytes):
        headers = {"X-Content-Type-Options": "nosniff"}
        return Response(answer, media_type="application/octet-stream", headers=headers)
    return Response(encode(answer), media_type="application/json")
