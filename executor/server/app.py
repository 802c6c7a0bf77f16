"""The web application joins the routes, the background work and the answers to errors."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client.exposition import choose_encoder
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles

from executor.config.settings import Settings
from executor.model.encoding import storable
from executor.model.errors import InputError
from executor.monitoring.metrics import QueueMetrics
from executor.monitoring.notifier import Notifier
from executor.process.clock import now
from executor.queue.db.protocol import Transaction
from executor.queue.db.sqlite import QueueLost
from executor.queue.protocol import QueueError
from executor.queue.store import clock, gates, logs, report, uploads
from executor.queue.store.hosts import reprieve_after_outage
from executor.queue.store.read import NoSuchJob
from executor.queue.store.scheduler import Scheduler
from executor.queue.store.search import SearchIndex
from executor.queue.store.store import Store
from executor.server.access import READERS, TokenChecker
from executor.server.api import batches, description, hosts, intake, jobs, parts
from executor.server.dashboard import actions, batch_pages, job_pages, pages, signing_in, submitting
from executor.server.dashboard.rendering import go_to, render
from executor.server.long_poll import LongPolls
from executor.server.routing import API_PATHS, NO_PAGE, Call, Services, route, routes_in
from executor.server.uploads import Uploads

log = logging.getLogger("executor.server")

BATCH = 500
LEASES_EVERY = 2.0
SCHEDULES_EVERY = 1.0
RETENTION_EVERY = 3600.0
INDEX_EVERY = 10.0
INDEX_PAUSE = 0.01  # Between batches, for requests.
TIME_TO_NOTIFY = 3.0  # At exit.


@route("GET /metrics", READERS)
def metrics(call: Call) -> Response:
    """Serves the metrics outside the versioned API, where Prometheus looks by default."""
    encode, content_type = choose_encoder(call.request.headers.get("accept", ""))
    return Response(encode(QueueMetrics(call.store)), headers={"Content-Type": content_type})


@route("GET /healthz", None)
def health(call: Call) -> dict[str, str]:
    """Tells a load balancer whether this server can reach its database."""
    call.store.check()
    return {"status": "ok"}


ROUTES = [
    *routes_in(hosts, intake, jobs, batches, parts, description),
    *routes_in(pages, job_pages, batch_pages, actions, signing_in, submitting),
    metrics,
    health,
]


def create_app(settings: Settings, store: Store) -> FastAPI:
    """Returns the application that serves this store."""
    # FastAPI's own description and its pages would be served without a token.
    app = FastAPI(openapi_url=None, redirect_slashes=False, lifespan=_background_work)
    app.state.services = Services(
        settings, store, TokenChecker(store), LongPolls(store), Uploads(store), SearchIndex(store)
    )
    app.state.lost = None  # The error that says so, once the queue's file is gone.
    for each in ROUTES:
        app.router.add_route(each.path, each.serve, [each.method])
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "dashboard/static"))
    for kind in (HTTPException, InputError, QueueError, ClientDisconnect):
        app.add_exception_handler(kind, _answer_error)
    return app


@asynccontextmanager
async def _background_work(app: FastAPI) -> AsyncIterator[None]:
    """Does the work that the queue needs even when no host is asking."""
    services: Services = app.state.services
    store, settings = services.store, services.settings
    # It starts first, so that no job that the first request ends is taken for history.
    notifier = Notifier(store, settings.notify) if settings.notify else None
    chores = [
        services.long_polls.watch(store.doorbell(for_server=True)),
        _repeat(app, partial(_apply_deadlines, store, settings), LEASES_EVERY),
        _repeat(app, partial(_apply_retention, store, settings), RETENTION_EVERY),
        _index_ahead(app),
    ]
    if settings.schedules:
        scheduler = Scheduler(store, settings, on_server=True)
        chores.append(_repeat(app, scheduler.attend, SCHEDULES_EVERY))
    tasks = [asyncio.create_task(chore) for chore in chores]
    yield
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    if notifier:
        await run_in_threadpool(notifier.close, now() + TIME_TO_NOTIFY)


async def _repeat(app: FastAPI, chore: Callable[[], object], pause: float) -> None:
    """Runs a chore again and again, with a pause between. A lasting failure is logged once."""
    failing = False
    while True:
        try:
            await run_in_threadpool(chore)
            failing = False
        except QueueLost as error:
            app.state.lost = error
        except (QueueError, InputError) as error:
            if not failing:
                log.warning("%s", error)
            failing = True
        await asyncio.sleep(pause)


async def _index_ahead(app: FastAPI) -> None:
    """Keeps the search index nearly up to date, so that no search has long to wait for it."""
    while True:
        with suppress(QueueError, InputError):  # The other chores report an outage.
            while await run_in_threadpool(app.state.services.search.take_in_more):
                await asyncio.sleep(INDEX_PAUSE)
        await asyncio.sleep(INDEX_EVERY)


def _apply_deadlines(store: Store, settings: Settings) -> None:
    """Ends the leases that have run out and the delays that are over."""
    was_watched = store.read(clock.is_watched)

    def apply(tx: Transaction) -> None:
        if not was_watched:  # As after a reboot, which may have set the clock.
            reprieve_after_outage(tx, settings.lease)
        report.expire_leases(tx, settings.retry_delay)
        gates.open_due(tx)

    if not was_watched:
        store.steps.forget()
    store.write_in_time(apply)


def _apply_retention(store: Store, settings: Settings) -> None:
    """Deletes the logs and jobs that are older than the settings keep."""
    with store.transaction(write=True, alone=False) as tx:
        logs.expire(tx, settings.keep_logs)
        uploads.expire(tx)
    last = 0
    while batch := store.expired(settings.keep_jobs, after=last, limit=BATCH):
        store.forget(batch, settings.keep_jobs)
        last = batch[-1]


async def _answer_error(request: Request, error: Exception) -> Response:
    """Answers a program with JSON, and a browser with a page or the form for signing in."""
    status, cause, headers = 400, storable(str(error)), None
    if isinstance(error, HTTPException):
        status, cause, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, NoSuchJob) and request.method != "POST":
        status = 404
    elif isinstance(error, QueueError | QueueLost):
        # The cause names the database, and the caller may not have shown a valid token.
        log.warning("%s", error)
        status, cause = 503, "its database is unavailable: see the server's log"
    if request.scope["path"].startswith(API_PATHS):
        return JSONResponse({"error": cause}, status, headers)
    if status != 401:
        cause = NO_PAGE if cause == HTTPStatus.NOT_FOUND.phrase else cause
        return render("problem.html", status, cause=cause, back="/", typed="")
    wanted = f"{request.url.path}?{request.url.query}".rstrip("?")
    is_worth_returning = request.method == "GET" and wanted != "/"
    return go_to(f"/sign-in?{urlencode({'next': wanted})}" if is_worth_returning else "/sign-in")
