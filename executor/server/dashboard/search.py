"""The jobs that match the first page's filters."""

from collections.abc import Iterator
from itertools import islice

import msgspec

from executor.model.job import Job, JobState, JobType
from executor.model.outcome import JobRecord
from executor.queue import reading
from executor.queue.columns import decode_job
from executor.queue.database import Transaction
from executor.queue.http_messages import Count
from executor.queue.store import Store

BATCH = 200


class Filters(msgspec.Struct):
    state: JobState | None = None
    type: JobType | None = None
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
        return [reading.get(tx, job_id) for job_id in islice(_matching(tx, filters), limit)]


def _matching(tx: Transaction, filters: Filters) -> Iterator[int]:
    """Judged here, since the two databases agree neither on JSON nor on letter case."""
    in_state, state = ("AND j.state = ?", [filters.state.value]) if filters.state else ("", [])
    query = f"""SELECT j.id, s.spec, j.error_message FROM jobs j JOIN specs s ON s.job_id = j.id
                WHERE j.id < ? {in_state} ORDER BY j.id DESC LIMIT {BATCH}"""
    before = filters.before or 2**62
    while rows := tx.rows(query, before, *state):
        yield from (id for id, spec, cause in rows if filters.admit(decode_job(spec), cause))
        before = rows[-1][0]
