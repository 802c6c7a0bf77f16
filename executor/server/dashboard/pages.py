"""All that a browser can read."""

from typing import Annotated
from urllib.parse import urlencode

import msgspec
from fastapi import HTTPException, Response

from executor.config.home import Home
from executor.model.advice import next_command
from executor.model.errors import InputError
from executor.model.job import JobType
from executor.queue.http_messages import Count
from executor.queue.steering import RETRIABLE
from executor.server.access import PEOPLE
from executor.server.dashboard import charts, excerpts
from executor.server.dashboard.routing import Visit, route
from executor.server.dashboard.search import Filters, find

PAGE = 50


class JobPart(msgspec.Struct):
    id: int
    attempt: Count | None = None
    until: Count | None = None  # The log's offset. None follows its end.


class Span(msgspec.Struct):
    hours: Annotated[int, msgspec.Meta(ge=1, le=24 * 31)] = 12


@route("GET /sign-in", None)
def sign_in(visit: Visit) -> Response:
    return visit.show("sign_in.html", next=visit.fields.get("next", "/"), cause=None)


@route("GET /", PEOPLE)
def jobs(visit: Visit) -> Response:
    filters = visit.read(Filters)

    def link(**changes: object) -> str:
        wanted = msgspec.structs.asdict(filters) | {"before": None} | changes
        return "/?" + urlencode({name: value for name, value in wanted.items() if value})

    found = find(visit.store, filters, PAGE + 1)
    return visit.show(
        "jobs.html",
        records=found[:PAGE],
        has_older=len(found) > PAGE,
        counts=visit.store.counts(),
        filters=filters,
        types=JobType,
        link=link,
    )


@route("GET /jobs/{id}", PEOPLE)
def job(visit: Visit) -> Response:
    part = visit.read(JobPart)
    try:
        record = visit.store.get(part.id)
    except InputError as error:
        raise HTTPException(404, str(error)) from None
    attempts = {attempt.number: attempt for attempt in record.attempts}
    attempt = attempts.get(part.attempt or max(attempts, default=0))
    if part.attempt and not attempt:
        raise HTTPException(404, f"job {record.id} has no attempt {part.attempt}")
    home = Home(visit.services.settings.home)
    return visit.show(
        "job.html",
        record=record,
        attempt=attempt,
        log=attempt and excerpts.of_log(visit.store, home, attempt, part.until),
        diff=visit.store.diff(record.id),
        next_command=next_command(record),
        is_retriable=record.state in RETRIABLE,
    )


@route("GET /hosts", PEOPLE)
def hosts(visit: Visit) -> Response:
    hours = visit.read(Span).hours
    with visit.store.transaction(write=False) as tx:
        timeline = charts.timeline(tx, hours * 3600)
    return visit.show("hosts.html", hosts=visit.store.hosts(), timeline=timeline, hours=hours)


@route("GET /cost", PEOPLE)
def cost(visit: Visit) -> Response:
    with visit.store.transaction(write=False) as tx:
        days = charts.cost_by_day(tx)
    return visit.show("cost.html", days=days)
