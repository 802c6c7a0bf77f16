"""The dashboard as an application of its own, whose errors are pages."""

from pathlib import Path
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles

from executor.model.errors import InputError
from executor.queue.protocol import QueueError
from executor.server.api.operations import Services
from executor.server.background import log
from executor.server.dashboard import (
    actions,  # noqa: F401
    pages,  # noqa: F401
)
from executor.server.dashboard.rendering import go_to, render
from executor.server.dashboard.routing import ROUTES


def create_dashboard(services: Services) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.services = services
    for each in ROUTES:
        app.router.add_route(each.path, each.serve, [each.method])
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (HTTPException, InputError, QueueError, ClientDisconnect):
        app.add_exception_handler(kind, _problem)
    return app


async def _problem(request: Request, error: Exception) -> Response:
    status, cause = 400, str(error)
    if isinstance(error, HTTPException):
        status, cause = error.status_code, error.detail
    elif isinstance(error, QueueError):
        log.warning("%s", error)
        status, cause = 503, "the database is unavailable: see the server's log"
    if status != 401:
        return render("problem.html", status, cause=cause)
    wanted = f"{request.url.path}?{request.url.query}".rstrip("?")
    is_worth_returning = request.method == "GET" and wanted != "/"
    return go_to(f"/sign-in?{urlencode({'next': wanted})}" if is_worth_returning else "/sign-in")
