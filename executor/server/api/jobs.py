"""These routes submit, read, steer and forget jobs.

A handler's docstring is its summary in the OpenAPI description.
"""

from typing import Any

import msgspec

from executor.config.submissions import job_filter, received, revalidated
from executor.model.exchange import PROTOCOL
from executor.model.job import JobState, Submission, in_one_batch
from executor.model.json_view import job_view
from executor.model.outcome import JobRecord, Totals
from executor.model.selection import JobFilter
from executor.queue.http import messages
from executor.queue.http.messages import Count, Jobs, Message, Name, Seconds
from executor.queue.protocol import Fate
from executor.server.access import ANYONE, HOSTS, HOUSEKEEPERS, READERS, SUBMITTERS
from executor.server.presence import with_reasons
from executor.server.routing import LARGE_BODY, LARGEST_SUBMISSION, Call, route

Document = dict[str, Any]


class OneJob(Message):
    id: int


class Filtered(Message, kw_only=True):
    repo: str | None = None
    repo_identity: str | None = None  # The caller's, for a name that this server does not know.
    batch: Name | None = None

    def among(self, call: Call) -> JobFilter:
        settings = call.services.settings
        if self.repo_identity and self.repo not in settings.repos:
            return JobFilter(repo_identity=self.repo_identity, batch=self.batch)
        return job_filter(settings, self.repo, self.batch, on_server=True)


class Selection(Filtered):
    state: JobState | None = None
    limit: Count | None = None
    since: float | None = None
    before_id: Count | None = None


class Span(Filtered):
    since: float


class Latest(Span):
    limit: Count = 50


class Page(Filtered):
    state: JobState | None = None
    limit: Count = 50
    before_id: Count | None = None


class OneAttempt(Message):
    id: Count
    attempt: Count


class LogPart(OneAttempt):
    offset: Count = 0


class Expiry(Message):
    age: Seconds
    after: Count = 0
    limit: Count = 500


class Queued(msgspec.Struct):
    id: int


@route("POST /v1/jobs", SUBMITTERS, LARGE_BODY)
def submit(call: Call, body: Document | list[Document]) -> Queued | list[Queued]:
    """Queues a job as written in a job file, or a list of them as one batch: all or none."""
    settings = call.services.settings
    if isinstance(body, dict):
        return Queued(*call.store.submit(received([("", body)], settings), call.by))
    placed = [(f"job {number}", raw) for number, raw in enumerate(body, 1)]
    jobs = in_one_batch(received(placed, settings))
    return [Queued(job_id) for job_id in call.store.submit(jobs, call.by)]


@route("POST /v1/submissions", SUBMITTERS, LARGEST_SUBMISSION)
def submit_prepared(call: Call, body: list[Submission]) -> list[int]:
    """Queues jobs that a client has prepared. They are validated again."""
    jobs = revalidated(body, call.services.settings)
    if upload := call.upload:
        return call.store.submit_once(jobs, call.by, upload)
    return call.store.submit(jobs, call.by)


@route(f"POST /v1/submissions/{PROTOCOL}", SUBMITTERS, LARGEST_SUBMISSION)
def submit_prepared_2(call: Call, body: list[Submission]) -> list[int]:
    """Queues prepared jobs with fields that a server of 0.1.0 would drop. It lacks this route."""
    job_ids: list[int] = submit_prepared.handler(call, body)
    return job_ids


@route("GET /v1/jobs", ANYONE)
def list_jobs(call: Call, query: Page) -> list[Document]:
    """Returns the newest jobs, as `list --json` prints them. A limit of 0 is all."""
    found = call.store.jobs(
        state=query.state,
        limit=query.limit or None,
        before_id=query.before_id,
        among=query.among(call),
    )
    return _views(call, found)


@route("GET /v1/jobs/{id}", ANYONE)
def show(call: Call, query: OneJob) -> Document:
    """Returns a job, as `show --json` prints it."""
    return _views(call, [call.store.get(query.id)])[0]


@route("GET /v1/jobs/{id}/attempts/{attempt}/log", READERS)
def read_log(call: Call, query: LogPart) -> bytes:
    """Returns the next part of an attempt's log, which is empty at its present end."""
    return call.store.read_log(query.id, query.attempt, query.offset)


@route("GET /v1/jobs/{id}/diff", READERS)
def diff(call: Call, query: OneJob) -> messages.Patch:
    """Returns the job's latest work as a patch, cut where it is large."""
    return messages.Patch(call.store.diff(query.id))


@route("GET /v1/jobs/{id}/attempts/{attempt}/diff", READERS)
def attempt_diff(call: Call, query: OneAttempt) -> messages.Patch:
    """Returns the work as one attempt left it, as a patch that is cut where it is large."""
    return messages.Patch(call.store.diff(query.id, query.attempt))


@route("GET /v1/totals", ANYONE)
def totals(call: Call, query: Span) -> Totals:
    """Returns the jobs in each state and the dollars spent, since this second of the epoch."""
    return call.store.totals(query.since, query.among(call))


@route("GET /v1/flagged", ANYONE)
def flagged(call: Call, query: Span) -> list[int]:
    """Returns the jobs that have succeeded since this second of the epoch, yet need a person."""
    return call.store.flagged(query.since, query.among(call))


@route("GET /v1/published", ANYONE)
def published(call: Call, query: Latest) -> list[int]:
    """Returns the jobs that have published work since this second of the epoch, latest first."""
    return call.store.published(query.since, query.limit, query.among(call))


@route("GET /v1/records", ANYONE)
def records(call: Call, query: Selection) -> list[JobRecord]:
    """Returns the newest jobs, as the queue records them."""
    return call.store.jobs(
        state=query.state,
        limit=query.limit,
        since=query.since,
        before_id=query.before_id,
        among=query.among(call),
    )


@route("GET /v1/records/{id}", ANYONE)
def record(call: Call, query: OneJob) -> JobRecord:
    """Returns a job, as the queue records it."""
    return call.store.get(query.id)


@route("POST /v1/states", ANYONE, LARGE_BODY)
def states(call: Call, body: Jobs) -> dict[int, JobState]:
    """Returns the states of these jobs, by id. It changes nothing."""
    return call.store.states(body.ids)


@route("GET /v1/counts", ANYONE)
def counts(call: Call) -> dict[JobState, int]:
    """Returns how many jobs are in each state."""
    return call.store.counts()


@route("POST /v1/cancel", SUBMITTERS)
def cancel(call: Call, body: Jobs) -> None:
    """Ends queued and parked jobs, and asks running ones to stop."""
    call.store.cancel(body.ids)


@route("POST /v1/retry", SUBMITTERS, LARGE_BODY)
def retry(call: Call, body: messages.Retry) -> None:
    """Queues failed, cancelled or parked jobs again."""
    call.store.retry(body.ids, note=body.note, timeout=body.timeout, by=call.by)


@route("POST /v1/say", SUBMITTERS, LARGE_BODY)
def say(call: Call, body: messages.Words) -> None:
    """Tells the agent of a running or queued job something."""
    call.store.say(body.id, body.text, call.by)


@route("POST /v1/answer", SUBMITTERS, LARGE_BODY)
def answer(call: Call, body: messages.Words) -> None:
    """Answers the question that a job is parked for, and queues the job."""
    call.store.answer(body.id, body.text, call.by)


@route("POST /v1/hold", SUBMITTERS)
def hold(call: Call, body: messages.Hold) -> None:
    """Withholds these jobs' pull requests, or releases them."""
    call.store.hold(body.ids, body.held)


@route("GET /v1/expired", ANYONE)
def expired(call: Call, query: Expiry) -> list[int]:
    """Returns the next jobs that ended `age` seconds ago and that nothing needs."""
    return call.store.expired(_allowed_age(call, query.age), after=query.after, limit=query.limit)


@route("POST /v1/forget", HOUSEKEEPERS)
def forget(call: Call, body: messages.Forget) -> list[int]:
    """Deletes those that are still expired. A host's `age` is at least the server's keep_jobs."""
    return call.store.forget(body.ids, _allowed_age(call, body.age))


@route("POST /v1/fates", ANYONE, LARGE_BODY)
def fates(call: Call, body: messages.Stamps) -> list[Fate]:
    """Says what became of these jobs, each given by its id and the second of its submission."""
    return call.store.fates(body.stamps)


@route("GET /v1/unpublished", ANYONE)
def unpublished(call: Call) -> list[int]:
    """Returns the ended jobs with a checkpoint that nothing has published."""
    return call.store.unpublished()


@route("POST /v1/discard", HOUSEKEEPERS)
def discard(call: Call, body: Jobs) -> None:
    """Gives up ended jobs' checkpoints."""
    call.store.discard(body.ids)


def _allowed_age(call: Call, age: float) -> float:
    """Raises a host's age to the server's, so that no host shortens the fleet's history."""
    return max(age, call.services.settings.keep_jobs) if call.has_role(HOSTS) else age


def _views(call: Call, found: list[JobRecord]) -> list[Document]:
    return [job_view(each) for each in with_reasons(call.services, found)]
