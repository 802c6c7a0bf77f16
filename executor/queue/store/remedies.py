"""This module retries jobs together with what would otherwise make them fail the same way again."""

from collections.abc import Iterable, Sequence

from executor.model.advice import next_step
from executor.model.job import JobState
from executor.queue.db.protocol import Transaction
from executor.queue.store import batches, gates, operator, read


def retry(tx: Transaction, job_id: int, note: str | None, by: Sequence[str]) -> list[int]:
    """Retries a job, and the failed ones that it runs after. Returns the ids of them all.

    Each that ran out of time gets the timeout that its advice names. The note is only for this job.
    """
    everyone, unseen = {job_id}, [job_id]
    while unseen:
        dead = gates.dead_dependencies(tx, unseen.pop())
        # A review that did not approve is left out, so that `retry` refuses with that reason.
        causes = {after for after, _ in dead if not gates.objection(tx, after)}
        unseen += causes - everyone
        everyone |= causes
    advised = _advised_timeouts(tx, everyone)
    operator.retry(tx, retried := sorted(everyone), None, None)
    for each in {job_id, *advised}:
        operator.amend(tx, each, note if each == job_id else None, advised.get(each), by)
    return retried


def retry_batch(tx: Transaction, name: str, note: str | None, by: Sequence[str]) -> list[int]:
    """Retries a batch as `batches.retry` does, giving more time to each job that ran out of it."""
    failed = (id for id, state in batches.states(tx, name).items() if state is JobState.FAILED)
    advised = _advised_timeouts(tx, failed)
    retried = batches.retry(tx, name, note, None, by)
    for job_id in advised.keys() & retried:
        operator.amend(tx, job_id, note, advised[job_id], by)
    return retried


def _advised_timeouts(tx: Transaction, job_ids: Iterable[int]) -> dict[int, float]:
    steps = {job_id: next_step(read.get(tx, job_id)) for job_id in job_ids}
    return {job_id: step.timeout for job_id, step in steps.items() if step and step.timeout}
