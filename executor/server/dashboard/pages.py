"""All that a browser can read.

The jobs that match the first page's filters.

As much of a log as one page holds.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, NamedTuple
from urllib.parse import urlencode

import msgspec
from fastapi import HTTPException, Response

from executor.config.home import Home
from executor.jobs import NAMES
from executor.model.advice import next_command
from executor.model.errors import InputError
from executor.model.job import Job, JobState
from executor.model.outcome import AttemptRecord, JobRecord
from executor.queue.db.protocol import Transaction
from executor.queue.http.messages import Count
from executor.queue.store import read
from executor.queue.store.columns import decode_job
from executor.queue.store.operator import RETRIABLE
from executor.queue.store.store import Store
from executor.server.access import PEOPLE
from executor.server.dashboard import charts
from executor.server.dashboard.routing import Visit, route

BATCH = 200


class Filters(msgspec.Struct):
    state: JobState | None = None
    type: str | None = None
    repo: str = ""
    text: str = ""
    before: Count | None = None

    def admit(self, job: Job, cause: str | None) -> bool:
        words = [job.prompt, job.ticket, job.branch, job.key, cause, " ".join(job.argv or [])]
        return (
            self.type in (None, job.type)
            and self.repo.casefold() in (job.repo or "").casefold()
            and any(self.text.casefold() in (each or "").casefold() for each in words)
        )


def find(store: Store, filters: Filters, limit: int) -> list[JobRecord]:
    """The newest first."""
    if not (filters.type or filters.repo or filters.text):
        return store.jobs(state=filters.state, limit=limit, before_id=filters.before)[::-1]
    with store.transaction(write=False) as tx:
        return [read.get(tx, job_id) for job_id in islice(_matching(tx, filters), limit)]


def _matching(tx: Transaction, filters: Filters) -> Iterator[int]:
    """Judged here, since the two databases agree neither on JSON nor on letter case."""
    in_state, state = ("AND j.state = ?", [filters.state.value]) if filters.state else ("", [])
    query = f"""SELECT j.id, s.spec, j.error_message FROM jobs j JOIN specs s ON s.job_id = j.id
                WHERE j.id < ? {in_state} ORDER BY j.id DESC LIMIT {BATCH}"""
    before = filters.before or 2**62
    while rows := tx.rows(query, before, *state):
        yield from (id for id, spec, cause in rows if filters.admit(decode_job(spec), cause))
        before = rows[-1][0]


LOG_BYTES = 64 * 2**10


class Excerpt(NamedTuple):
    text: str
    start: int
    end: int
    size: int


def of_log(store: Store, home: Home, attempt: AttemptRecord, until: int | None) -> Excerpt:
    size = _log_size(store, home, attempt)
    end = size if until is None else min(until, size)
    start = max(0, end - LOG_BYTES)
    data = store.read_log(attempt.job_id, attempt.number, start)[: end - start]
    # Begin at a whole line, so as to split neither a character nor an escape code.
    torn = data.find(b"\n", 0, LOG_BYTES // 2) + 1 if start else 0
    return Excerpt(data[torn:].decode(errors="replace"), start + torn, end, size)


def _log_size(store: Store, home: Home, attempt: AttemptRecord) -> int:
    with store.transaction(write=False) as tx:
        query = "SELECT log_size FROM attempts WHERE job_id = ? AND number = ?"
        sent: int = sum(size for (size,) in tx.rows(query, attempt.job_id, attempt.number))
    with suppress(FileNotFoundError):
        return sent or home.log(attempt.job_id, attempt.number).stat().st_size
    return 0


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
        types=NAMES,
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
        log=attempt and of_log(visit.store, home, attempt, part.until),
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
