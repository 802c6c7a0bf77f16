"""What a page or an action declares, and the one way in which each is served."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from executor.model.errors import InputError
from executor.queue.store.store import Store
from executor.queue.store.tokens import Role, Token
from executor.server.access import SUBMITTERS
from executor.server.api.operations import SMALL_BODY, Services, read_body
from executor.server.dashboard import sessions
from executor.server.dashboard.rendering import render

T = TypeVar("T")

STRANGERS_FORM = 16 * 2**10


@dataclass(frozen=True)
class Visit:
    services: Services
    request: Request
    token: Token | None
    fields: dict[str, str]  # Of the path, and of the query or the form. None is blank.

    @property
    def store(self) -> Store:
        return self.services.store

    def read(self, shape: type[T]) -> T:
        try:
            return msgspec.convert(self.fields, shape, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"the request cannot be read: {error}") from None

    def show(self, template: str, status: int = 200, **values: Any) -> Response:
        may_act = self.token is not None and self.token.role in SUBMITTERS
        key = sessions.form_key(_cookie(self.request))
        return render(template, status, token=self.token, may_act=may_act, form_key=key, **values)


Handler = Callable[[Visit], Response]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    roles: frozenset[Role] | None  # None needs no session.
    handler: Handler

    async def serve(self, request: Request) -> Response:
        services = request.app.state.services
        token = await run_in_threadpool(self._admit, services, request)
        given = await _form(request, token) if self.method == "POST" else request.query_params
        fields = {name: value.strip() for name, value in given.items() if value.strip()}
        visit = Visit(services, request, token, fields | request.path_params)
        return await run_in_threadpool(self.handler, visit)

    def _admit(self, services: Services, request: Request) -> Token | None:
        if self.roles is None:
            return None
        digest = sessions.digest_behind(services.store, _cookie(request))
        return services.gate.admit(digest, self.roles)


ROUTES: list[Route] = []


def route(line: str, roles: frozenset[Role] | None) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        method, path = line.split()
        ROUTES.append(Route(method, path, roles, handler))
        return handler

    return register


async def _form(request: Request, token: Token | None) -> dict[str, str]:
    sessions.refuse_other_sites(request)
    body = await read_body(request, SMALL_BODY if token else STRANGERS_FORM)
    form = dict(parse_qsl(body.decode(errors="replace")))
    if token:
        sessions.refuse_other_forms(_cookie(request), form.get("form_key", ""))
    return form


def _cookie(request: Request) -> str:
    return request.cookies.get(sessions.COOKIE, "")
