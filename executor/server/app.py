"""The web application: its routes, its chores, and how errors become answers.

`GET /metrics`, outside the versioned API, where Prometheus looks by default.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client.exposition import choose_encoder
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from executor.config.settings import Settings
from executor.model.errors import InputError
from executor.monitoring.metrics import registry
from executor.queue.protocol import QueueError
from executor.queue.store.columns import storable
from executor.queue.store.store import Store
from executor.server import background
from executor.server.access import PEOPLE, Gate, bearer_digest
from executor.server.api import hosts, jobs  # noqa: F401
from executor.server.api.operations import OPERATIONS, Services
from executor.server.dashboard.site import create_dashboard
from executor.server.long_poll import WaitingRoom


def scrape(request: Request) -> Response:
    services = request.app.state.services
    services.gate.admit(bearer_digest(request), PEOPLE)
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(registry(services.store)), headers={"Content-Type": content_type})


LEASES_EVERY = 2.0
RETENTION_EVERY = 3600.0


def create_app(settings: Settings, store: Store) -> FastAPI:
    # FastAPI's own description and its pages would be served without a token.
    app = FastAPI(openapi_url=None, redirect_slashes=False, lifespan=_chores)
    app.state.services = Services(settings, store, Gate(store), WaitingRoom(store))
    for each in OPERATIONS:
        app.router.add_route(each.path, each.serve, [each.method])
    app.router.add_route("/metrics", scrape, ["GET"])
    app.router.add_route("/healthz", _health, ["GET"])
    for kind in (HTTPException, InputError, QueueError, ClientDisconnect):
        app.add_exception_handler(kind, _problem)
    app.router.default = partial(_unrouted, create_dashboard(app.state.services))
    return app


async def _unrouted(dashboard: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["path"].startswith("/v1/"):
        raise HTTPException(404)
    await dashboard(scope, receive, send)


@asynccontextmanager
async def _chores(app: FastAPI) -> AsyncIterator[None]:
    services: Services = app.state.services
    store, settings = services.store, services.settings
    chores = [
        services.waiting_room.attend(store.doorbell()),
        background.notify(store, settings),
        background.repeat(partial(background.pass_time, store, settings), LEASES_EVERY),
        background.repeat(partial(background.forget_the_old, store, settings), RETENTION_EVERY),
    ]
    tasks = [asyncio.create_task(chore) for chore in chores]
    yield
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def _health(request: Request) -> JSONResponse:
    def reach_database() -> None:
        with request.app.state.services.store.transaction(write=False) as tx:
            tx.rows("SELECT 1")

    await run_in_threadpool(reach_database)
    return JSONResponse({"status": "ok"})


async def _problem(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, QueueError):
        # The cause names the database, and the caller may not have shown a valid token.
        background.log.warning("%s", error)
        return JSONResponse({"error": "its database is unavailable: see the server's log"}, 503)
    return JSONResponse({"error": storable(str(error))}, 400)
