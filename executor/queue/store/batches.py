"""This module reads and steers a batch: the jobs of one submit, and their follow-ups."""

from collections.abc import Sequence

from executor.config.schedules import is_of_a_schedule
from executor.model.errors import ErrorKind
from executor.model.fields import shown
from executor.model.job import JobState
from executor.model.selection import BatchRecord
from executor.queue.db.protocol import Transaction
from executor.queue.store import gates, operator, read

# A job that is parked for one of these waits for `answer` or `release`, not for another try.
AWAITS_A_WORD = (ErrorKind.QUESTION, ErrorKind.HELD)


def newest(tx: Transaction, limit: int | None) -> list[BatchRecord]:
    """Returns the batches that were last added to, oldest first."""
    rows = tx.rows(
        """SELECT b.batch, j.submitted_at FROM jobs j JOIN (
               SELECT batch, max(id) AS last FROM jobs WHERE batch IS NOT NULL
               GROUP BY batch ORDER BY last DESC LIMIT ?) b ON j.id = b.last
           ORDER BY j.id""",
        read.upper_bound(limit),
    )
    return [_counted(tx, name, at) for name, at in rows]


def states(tx: Transaction, name: str) -> dict[int, JobState]:
    """Returns the state of each of a batch's jobs, or raises `NoSuchJob` if it has none."""
    if not (rows := tx.rows("SELECT id, state FROM jobs WHERE batch = ? ORDER BY id", name)):
        raise read.NoSuchJob(f"there is no batch {shown(name)}: see `executor-ctl batch`")
    return {job_id: JobState(state) for job_id, state in rows}


def last_submitted(tx: Transaction, name: str) -> int:
    """Returns the id of a batch's newest job that is no follow-up, or 0 if it has none."""
    query = "SELECT id FROM jobs WHERE batch = ? AND parent IS NULL ORDER BY id DESC LIMIT 1"
    return next((job_id for (job_id,) in tx.rows(query, name)), 0)


def cancel(tx: Transaction, name: str) -> list[int]:
    """Cancels a batch's queued, running and parked jobs, and returns their ids."""
    job_ids = [id for id, state in states(tx, name).items() if state not in read.OVER]
    operator.cancel(tx, job_ids)
    return job_ids


def retry(
    tx: Transaction, name: str, note: str | None, timeout: float | None, by: Sequence[str]
) -> list[int]:
    """Retries those of a batch's jobs that another try could help, and returns their ids.

    A repair or a merge is left to its `follow`, which queues what the pull request needs by then.
    Of a schedule's runs only the last is retried, since it has taken the place of the others.
    """
    states(tx, name)
    rows = tx.rows(
        """SELECT id, parent, error_kind FROM jobs WHERE batch = ? AND id >= ?
           AND (state IN ('failed', 'cancelled', 'parked')
                OR state = 'running' AND stop_requested = 1)""",
        name,
        last_submitted(tx, name) if is_of_a_schedule(name) else 0,
    )
    wanted = {
        job_id
        for job_id, parent, kind in rows
        if kind not in AWAITS_A_WORD and (not parent or read.job(tx, job_id).traits.follows)
    }
    dead = {id: {after for after, _ in gates.dead_dependencies(tx, id)} for id in wanted}
    while stuck := {job_id for job_id in wanted if not dead[job_id] <= wanted}:
        wanted -= stuck
    operator.retry(tx, job_ids := sorted(wanted), note, timeout, by)
    return job_ids


def _counted(tx: Transaction, name: str, submitted_at: float) -> BatchRecord:
    # Only the batch is in the WHERE, or PostgreSQL may read every succeeded job for each batch.
    query = """SELECT state, count(*), count(CASE WHEN state = 'succeeded' AND parent IS NULL AND (
                   SELECT a.outcome FROM attempts a
                   WHERE a.job_id = j.id AND a.number = j.last_attempt) LIKE ? THEN 1 END)
               FROM jobs j WHERE batch = ? GROUP BY state"""
    # Every quote within a JSON string is escaped, so no text of a user's can match.
    rows = tx.rows(query, '%"no_push":"no_change"%', name)
    found = {state: count for state, count, _ in rows}
    return BatchRecord(
        name=name,
        submitted_at=submitted_at,
        jobs={state: found.get(state, 0) for state in JobState},
        no_change=sum(unchanged for _, _, unchanged in rows),
    )
