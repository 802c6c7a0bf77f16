"""These routes show a browser the jobs, the hosts and the cost."""

from itertools import islice
from typing import Annotated
from urllib.parse import urlencode

import msgspec
from fastapi import Response

from executor.jobs import NAMES
from executor.model.job import Job, JobState
from executor.model.outcome import JobRecord
from executor.queue.http.messages import Count
from executor.queue.store import read
from executor.queue.store.store import Store
from executor.server.access import READERS
from executor.server.dashboard import charts
from executor.server.dashboard.rendering import show
from executor.server.routing import Call, route

PAGE = 50  # Jobs.


class Filters(msgspec.Struct):
    """Holds what the list of jobs is narrowed by."""

    state: JobState | None = None
    type: str | None = None
    repo: str = ""
    text: str = ""
    before: Count | None = None

    def match(self, job: Job, cause: str | None) -> bool:
        words = [job.prompt, job.ticket, job.branch, job.key, cause, " ".join(job.argv or [])]
        return (
            self.type in (None, job.type)
            and self.repo.casefold() in (job.repo or "").casefold()
            and any(self.text.casefold() in (each or "").casefold() for each in words)
        )


class Span(msgspec.Struct):
    hours: Annotated[int, msgspec.Meta(ge=1, le=24 * 31)] = 12


@route("GET /", READERS)
def jobs(call: Call, query: Filters) -> Response:
    def link(**changes: object) -> str:
        wanted = msgspec.structs.asdict(query) | {"before": None} | changes
        return "/?" + urlencode({name: value for name, value in wanted.items() if value})

    found = _find(call.store, query, PAGE + 1)
    return show(
        call,
        "jobs.html",
        records=found[:PAGE],
        has_older=len(found) > PAGE,
        counts=call.store.counts(),
        filters=query,
        types=NAMES,
        link=link,
    )


@route("GET /hosts", READERS)
def hosts(call: Call, query: Span) -> Response:
    timeline = call.store.read(charts.timeline, query.hours * 3600)
    return show(call, "hosts.html", hosts=call.store.hosts(), timeline=timeline, hours=query.hours)


@route("GET /cost", READERS)
def cost(call: Call) -> Response:
    return show(call, "cost.html", days=call.store.read(charts.cost_by_day))


def _find(store: Store, filters: Filters, limit: int) -> list[JobRecord]:
    """Returns the jobs that match the filters, newest first."""
    if not (filters.type or filters.repo or filters.text):
        return store.jobs(state=filters.state, limit=limit, before_id=filters.before)[::-1]
    with store.transaction(write=False) as tx:
        jobs = read.search(tx, filters.state, filters.before)
        matching = (job_id for job_id, job, cause in jobs if filters.match(job, cause))
        return [read.get(tx, job_id) for job_id in islice(matching, limit)]
