"""These routes submit, read and steer batches, and list the schedules.

A handler's docstring is its summary in the OpenAPI description.
"""

from typing import Annotated

from msgspec import Meta, Struct, field

from executor.client.batches import batch_rows, row_view
from executor.config.campaigns import every_repo, refuse_twins, spread
from executor.config.submissions import received, revalidated
from executor.model.advice import explained
from executor.model.errors import InputError
from executor.model.job import JobState, Submission, in_one_batch
from executor.model.json_view import schedule_view
from executor.model.selection import BatchRecord, JobFilter, ScheduleRecord
from executor.queue.http import messages
from executor.queue.http.messages import Count, Message
from executor.server.access import ANYONE, READERS, SUBMITTERS
from executor.server.api.jobs import Document
from executor.server.routing import LARGE_BODY, Call, route

Names = Annotated[list[str], Meta(max_length=100_000)]


class Campaign(Message):
    job: Document
    repos: Names = field(default_factory=list)
    tickets: Names = field(default_factory=list)
    all_repos: bool = False


class QueuedBatch(Struct):
    batch: str | None
    ids: list[int]


class Newest(Message):
    limit: Count = 50


@route("POST /v1/batches", SUBMITTERS, LARGE_BODY)
def submit_batch(call: Call, body: Campaign) -> QueuedBatch:
    """Queues the job once for each repository and ticket, as one batch: all or none."""
    settings = call.services.settings
    if body.all_repos and body.repos:
        raise InputError("give repos or all_repos, not both")
    repos = every_repo(settings) if body.all_repos else body.repos
    jobs = received(spread(body.job, repos, body.tickets, sweep=body.all_repos), settings)
    refuse_twins(jobs)
    job_ids = call.store.submit(in_one_batch(jobs, least=1), call.by)
    return QueuedBatch(call.store.get(max(job_ids)).job.batch, job_ids)


@route("POST /v1/rehearsals", SUBMITTERS, LARGE_BODY)
def rehearse(call: Call, body: list[Submission]) -> list[int | None]:
    """Judges prepared jobs and queues none. It gives the id of each whose key is known."""
    return call.store.rehearse(revalidated(body, call.services.settings))


@route("GET /v1/batches", ANYONE)
def batches(call: Call, query: Newest) -> list[BatchRecord]:
    """Returns the newest batches, each with its jobs counted by state. A limit of 0 is all."""
    return call.store.batches(query.limit or None)


@route("GET /v1/batch", ANYONE)
def batch_table(call: Call, query: messages.Batch) -> list[Document]:
    """Returns a batch's table, as `batch NAME --json` prints it."""
    call.store.batch_states(query.name)
    found, hosts = call.store.jobs(among=JobFilter(batch=query.name)), call.store.hosts()
    return [row_view(row) for row in batch_rows([explained(each, hosts) for each in found])]


@route("GET /v1/batch/states", ANYONE)
def batch_states(call: Call, query: messages.Batch) -> dict[int, JobState]:
    """Returns the states of a batch's jobs and their follow-ups, by id."""
    return call.store.batch_states(query.name)


@route("POST /v1/batch/cancel", SUBMITTERS)
def cancel_batch(call: Call, body: messages.Batch) -> list[int]:
    """Cancels a batch's queued, running and parked jobs, and returns their ids."""
    return call.store.cancel_batch(body.name)


@route("POST /v1/batch/retry", SUBMITTERS, LARGE_BODY)
def retry_batch(call: Call, body: messages.RetryBatch) -> list[int]:
    """Retries those of a batch's jobs that another try could help, and returns their ids."""
    return call.store.retry_batch(body.name, note=body.note, timeout=body.timeout, by=call.by)


@route("GET /v1/schedules", READERS)
def schedules(call: Call) -> list[Document]:
    """Returns the schedules of the server's settings, as `schedules --json` prints them."""
    return list(map(schedule_view, call.store.schedules(call.services.settings.schedules)))


@route("GET /v1/schedule-records", READERS)
def schedule_records(call: Call) -> list[ScheduleRecord]:
    """Returns the server's schedules, as the queue records them."""
    return call.store.schedules(call.services.settings.schedules)
