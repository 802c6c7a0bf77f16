"""Submitting, reading and steering jobs.

What housekeeping asks of the queue.
"""

from typing import Any

import msgspec
from fastapi import HTTPException

from executor.config.submissions import received, revalidated
from executor.model.advice import explained
from executor.model.errors import InputError
from executor.model.job import JobState, Submission
from executor.model.json_view import job_view
from executor.model.outcome import JobRecord, Totals
from executor.queue.http.messages import (
    Count,
    Forget,
    Hold,
    Jobs,
    Message,
    Patch,
    Retry,
    Seconds,
    Stamps,
)
from executor.queue.protocol import Fate
from executor.queue.store.tokens import Role
from executor.server.access import ANYONE, KEEPERS, PEOPLE, SUBMITTERS
from executor.server.api.operations import LARGE_BODY, Call, operation

Document = dict[str, Any]


class OneJob(Message):
    id: int


class Selection(Message):
    state: JobState | None = None
    limit: Count | None = None
    since: float | None = None
    before_id: Count | None = None


class Span(Message):
    since: float


class Page(Message):
    state: JobState | None = None
    limit: Count = 50
    before_id: Count | None = None


class LogPart(Message):
    id: Count
    attempt: Count
    offset: Count = 0


class Queued(msgspec.Struct):
    id: int


@operation("POST /jobs", SUBMITTERS, LARGE_BODY)
def submit(call: Call, body: Document | list[Document]) -> Queued | list[Queued]:
    """Queue a job as written in a job file, or a list of them: all or none."""
    settings = call.services.settings
    if isinstance(body, dict):
        return Queued(*call.store.submit(received([("", body)], settings)))
    placed = [(f"job {number}", raw) for number, raw in enumerate(body, 1)]
    return [Queued(job_id) for job_id in call.store.submit(received(placed, settings))]


@operation("POST /submissions", SUBMITTERS, LARGE_BODY)
def submit_prepared(call: Call, body: list[Submission]) -> list[int]:
    """Queue jobs that a client has prepared. They are validated again."""
    return call.store.submit(revalidated(body, call.services.settings))


@operation("GET /jobs", ANYONE)
def list_jobs(call: Call, query: Page) -> list[Document]:
    """The newest jobs, as `list --json` prints them. A limit of 0 is all."""
    found = call.store.jobs(state=query.state, limit=query.limit or None, before_id=query.before_id)
    return _views(call, found)


@operation("GET /jobs/{id}", ANYONE)
def show(call: Call, query: OneJob) -> Document:
    """A job, as `show --json` prints it."""
    return _views(call, [record(call, query)])[0]


def _views(call: Call, found: list[JobRecord]) -> list[Document]:
    hosts = call.store.hosts() if any(each.ready for each in found) else []
    return [job_view(explained(each, hosts)) for each in found]


@operation("GET /jobs/{id}/attempts/{attempt}/log", PEOPLE)
def read_log(call: Call, query: LogPart) -> bytes:
    """The next part of an attempt's log. Empty at its present end."""
    return call.store.read_log(query.id, query.attempt, query.offset)


@operation("GET /jobs/{id}/diff", PEOPLE)
def diff(call: Call, query: OneJob) -> Patch:
    """The job's latest work as a patch, cut where it is large."""
    try:
        return Patch(call.store.diff(query.id))
    except InputError as error:
        raise HTTPException(404, str(error)) from None


@operation("GET /totals", ANYONE)
def totals(call: Call, query: Span) -> Totals:
    """The jobs in each state and the dollars spent, since this second of the epoch."""
    return call.store.totals(query.since)


@operation("GET /records", ANYONE)
def records(call: Call, query: Selection) -> list[JobRecord]:
    """The newest jobs, as the queue records them."""
    return call.store.jobs(**msgspec.structs.asdict(query))


@operation("GET /records/{id}", ANYONE)
def record(call: Call, query: OneJob) -> JobRecord:
    """A job, as the queue records it."""
    try:
        return call.store.get(query.id)
    except InputError as error:
        raise HTTPException(404, str(error)) from None


@operation("POST /states", ANYONE, LARGE_BODY)
def states(call: Call, body: Jobs) -> dict[int, JobState]:
    """The states of these jobs, by id. It changes nothing."""
    return call.store.states(body.ids)


@operation("GET /counts", ANYONE)
def counts(call: Call) -> dict[JobState, int]:
    """How many jobs are in each state."""
    return call.store.counts()


@operation("POST /cancel", SUBMITTERS)
def cancel(call: Call, body: Jobs) -> None:
    """End queued and parked jobs, and ask running ones to stop."""
    call.store.cancel(body.ids)


@operation("POST /retry", SUBMITTERS, LARGE_BODY)
def retry(call: Call, body: Retry) -> None:
    """Queue failed, cancelled or parked jobs again."""
    call.store.retry(body.ids, note=body.note, timeout=body.timeout)


@operation("POST /hold", SUBMITTERS)
def hold(call: Call, body: Hold) -> None:
    """Withhold these jobs' pull requests, or release them."""
    call.store.hold(body.ids, body.held)


class Expiry(Message):
    age: Seconds
    after: Count = 0
    limit: Count = 500


@operation("GET /expired", ANYONE)
def expired(call: Call, query: Expiry) -> list[int]:
    """The next jobs that ended `age` seconds ago and that nothing needs."""
    return call.store.expired(_allowed(call, query.age), after=query.after, limit=query.limit)


@operation("POST /forget", KEEPERS)
def forget(call: Call, body: Forget) -> list[int]:
    """Delete those that are still expired. For a host, `age` is at least the server's keep_jobs."""
    return call.store.forget(body.ids, _allowed(call, body.age))


@operation("POST /fates", ANYONE, LARGE_BODY)
def fates(call: Call, body: Stamps) -> list[Fate]:
    """What became of these jobs, each given by its id and the second of its submission."""
    return call.store.fates(body.stamps)


@operation("GET /unpublished", ANYONE)
def unpublished(call: Call) -> list[int]:
    """The ended jobs with a checkpoint that nothing has published."""
    return call.store.unpublished()


@operation("POST /discard", KEEPERS)
def discard(call: Call, body: Jobs) -> None:
    """Give up ended jobs' checkpoints."""
    call.store.discard(body.ids)


def _allowed(call: Call, age: float) -> float:
    """One host's settings must not shorten the history of the whole fleet."""
    return max(age, call.services.settings.keep_jobs) if call.token.role is Role.HOST else age
