"""These routes show a browser what needs a person, the list of jobs, the hosts and the cost."""

import time
from functools import partial
from itertools import islice
from typing import Annotated
from urllib.parse import urlencode

import msgspec
from fastapi import Response

from executor.client.summary import DEFAULT_HOURS, DEFAULT_LIMIT, summarize
from executor.jobs import NAMES
from executor.model.job import JobState
from executor.model.outcome import JobRecord
from executor.queue.http.messages import Count
from executor.queue.store import read
from executor.queue.store.search import Query
from executor.server.access import READERS
from executor.server.dashboard import charts
from executor.server.dashboard.rendering import go_to, show
from executor.server.presence import hosts_of, with_reasons
from executor.server.routing import Call, route

PAGE = 50  # Jobs.


class Filters(Query, frozen=True):
    """Holds what the list of jobs is narrowed by, and where its page begins."""

    before: Count | None = None

    def link(self, **changes: object) -> str:
        """Returns the address of the list with these filters changed, from its start."""
        wanted = msgspec.structs.asdict(self) | {"before": None} | changes
        query = urlencode({name: value for name, value in wanted.items() if value})
        return f"/jobs?{query}" if query else "/jobs"


class Span(msgspec.Struct):
    hours: Annotated[int, msgspec.Meta(ge=1, le=24 * 31)] = DEFAULT_HOURS


@route("GET /", READERS)
def overview(call: Call, query: Span) -> Response:
    if set(call.request.query_params) & set(Filters.__struct_fields__):
        return go_to(f"/jobs?{call.request.url.query}")  # Version 0.1.0 had the list here.
    start, explain = time.time() - query.hours * 3600, partial(with_reasons, call.services)
    return show(
        call,
        "overview.html",
        summary=summarize(call.store, explain, start, DEFAULT_LIMIT),
        counts=call.store.counts(),
        hosts=[host for host in hosts_of(call.services) if host.is_present],
        hours=query.hours,
    )


@route("GET /jobs", READERS)
def jobs(call: Call, query: Filters) -> Response:
    found, counts = _find(call, query)
    return show(
        call,
        "jobs.html",
        records=with_reasons(call.services, found[:PAGE]),
        has_older=len(found) > PAGE,
        counts=counts,
        filters=query,
        types=NAMES,
    )


@route("GET /hosts", READERS)
def hosts(call: Call, query: Span) -> Response:
    timeline = call.store.read(charts.timeline, query.hours * 3600)
    everyone = sorted(hosts_of(call.services), key=lambda host: not host.is_present)
    return show(call, "hosts.html", hosts=everyone, timeline=timeline, hours=query.hours)


@route("GET /cost", READERS)
def cost(call: Call) -> Response:
    return show(call, "cost.html", days=call.store.read(charts.cost_by_day))


def _find(call: Call, filters: Filters) -> tuple[list[JobRecord], dict[JobState, int]]:
    """Returns a page of jobs and one more, newest first, and how many match in each state."""
    store, before = call.store, filters.before
    if not filters.needs_index:
        newest = store.jobs(state=filters.state, limit=PAGE + 1, before_id=before)
        return newest[::-1], store.counts()
    found = call.services.search.find(filters)
    job_ids = list(islice((each for each in found.ids if not before or each < before), PAGE + 1))
    if found.named and not before:
        job_ids.insert(0, found.named)
    return store.read(read.those, job_ids), found.counts
