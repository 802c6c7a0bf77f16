"""These routes show a browser the batches and the schedules."""

from functools import partial

import msgspec
from fastapi import HTTPException, Response

from executor.client.summary import summarize
from executor.config.schedules import is_of_a_schedule
from executor.model.fields import shown
from executor.model.selection import JobFilter
from executor.server.access import READERS
from executor.server.dashboard.rendering import show
from executor.server.presence import with_reasons
from executor.server.routing import Call, route

MOST_BATCHES = 50
MOST_JOBS = 100  # Of one batch. The list of jobs has them all.


class Batch(msgspec.Struct):
    name: str = ""


@route("GET /batches", READERS)
def batches(call: Call) -> Response:
    newest = call.store.batches(MOST_BATCHES)[::-1]
    return show(call, "batches.html", batches=newest, is_cut=len(newest) == MOST_BATCHES)


@route("GET /batch", READERS)
def batch(call: Call, query: Batch) -> Response:
    explain = partial(with_reasons, call.services)
    summary = summarize(call.store, explain, 0.0, MOST_JOBS, JobFilter(batch=query.name))
    if not (query.name and summary.families):
        raise HTTPException(404, f"there is no batch {shown(query.name)}")
    is_schedule = is_of_a_schedule(query.name)
    return show(call, "batch.html", name=query.name, summary=summary, is_schedule=is_schedule)


@route("GET /schedules", READERS)
def schedules(call: Call) -> Response:
    declared = call.services.settings.schedules
    return show(call, "schedules.html", schedules=call.store.schedules(declared))
