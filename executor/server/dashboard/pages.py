"""These routes show a browser the jobs, one job with its log, the hosts and the cost."""

from itertools import islice
from typing import Annotated, NamedTuple
from urllib.parse import urlencode

import msgspec
from fastapi import HTTPException, Response

from executor.config.home import Home
from executor.jobs import NAMES
from executor.model.advice import next_command
from executor.model.job import Job, JobState
from executor.model.outcome import AttemptRecord, JobRecord
from executor.queue.http.messages import Count
from executor.queue.store import logs, read
from executor.queue.store.operator import RETRIABLE
from executor.queue.store.store import Store
from executor.server.access import READERS
from executor.server.dashboard import charts
from executor.server.dashboard.rendering import show
from executor.server.routing import Call, route

PAGE = 50  # Jobs.
LOG_BYTES = 64 * 2**10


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


class Excerpt(NamedTuple):
    """Holds as much of a log as one page shows. The offsets and the size are in bytes."""

    text: str
    start: int
    end: int
    size: int


class JobPart(msgspec.Struct):
    id: int
    attempt: Count | None = None
    until: Count | None = None  # The log's offset. None follows its end.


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


@route("GET /jobs/{id}", READERS)
def job(call: Call, query: JobPart) -> Response:
    record = call.store.get(query.id)
    attempts = {attempt.number: attempt for attempt in record.attempts}
    attempt = attempts.get(query.attempt or max(attempts, default=0))
    if query.attempt and not attempt:
        raise HTTPException(404, f"job {record.id} has no attempt {query.attempt}")
    home = Home(call.services.settings.home)
    return show(
        call,
        "job.html",
        record=record,
        attempt=attempt,
        log=attempt and _excerpt(call.store, home, attempt, query.until),
        diff=call.store.diff(record.id),
        next_command=next_command(record),
        is_retriable=record.state in RETRIABLE,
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


def _excerpt(store: Store, home: Home, attempt: AttemptRecord, until: int | None) -> Excerpt:
    """Returns the part of a log that ends at the offset `until`, or else at its end."""
    size = store.read(logs.size_of, home, attempt.job_id, attempt.number)
    end = size if until is None else min(until, size)
    start = max(0, end - LOG_BYTES)
    data = store.read_log(attempt.job_id, attempt.number, start)[: end - start]
    # Begin at a whole line, so as to split neither a character nor an escape code.
    torn = data.find(b"\n", 0, LOG_BYTES // 2) + 1 if start else 0
    return Excerpt(data[torn:].decode(errors="replace"), start + torn, end, size)
